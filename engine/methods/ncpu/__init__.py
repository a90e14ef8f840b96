"""NcPU: learning from positive and unlabelled rows, with no class prior."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.ncpu.estimator import NcPU
    from cutaway.engine.methods.ncpu.separation import separation_p
    from cutaway.engine.methods.ncpu.training import Risk, Trainer
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["NcPU", "Risk", "Trainer", "separation_p"]
