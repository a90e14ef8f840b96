"""RAV: relationship alignment for view-aware multi-view clustering."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.rav.estimator import RAV
    from cutaway.engine.methods.rav.reading import read_views

__all__ = ["RAV", "read_views"]
__getattr__ = lazy_names(__name__, RAV="estimator", read_views="reading")
