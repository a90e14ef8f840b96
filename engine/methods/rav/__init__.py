"""RAV: relationship alignment for view-aware multi-view clustering."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.rav.lab.estimator import RAV
    from cutaway.engine.methods.rav.reading import read_views
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["RAV", "read_views"]
