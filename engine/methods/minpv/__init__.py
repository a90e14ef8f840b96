"""MinPV: density ratios by time score matching, along a path of least variance."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.minpv.lab.estimator import MinPV
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["MinPV"]
