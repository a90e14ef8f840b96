"""MinPV: density ratios by time score matching, along a path of least variance."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.minpv.estimator import MinPV, Problem
    from cutaway.engine.methods.minpv.paths import FIXED_PATHS, Bridge, Kumaraswamy, Paths
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["FIXED_PATHS", "Bridge", "Kumaraswamy", "MinPV", "Paths", "Problem"]
