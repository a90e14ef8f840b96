"""NcPU: learning from positive and unlabelled rows, with no class prior."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.ncpu.estimator import NcPU

__all__ = ["NcPU"]
__getattr__ = lazy_names(__name__, NcPU="estimator")
