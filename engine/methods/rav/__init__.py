"""RAV: relationship alignment for view-aware multi-view clustering."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.rav.data import read_views
    from cutaway.engine.methods.rav.description import describe_clusters
    from cutaway.engine.methods.rav.estimator import RAV
    from cutaway.engine.methods.rav.layout import Views
    from cutaway.engine.methods.rav.preparation import PreparedViews
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["RAV", "PreparedViews", "Views", "describe_clusters", "read_views"]
