"""MinPV: density ratios by time score matching, along a path of least variance."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.minpv.estimator import MinPV

__all__ = ["MinPV"]
__getattr__ = lazy_names(__name__, MinPV="estimator")
