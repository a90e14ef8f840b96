"""The lab in a browser. These names are the parts from which a plug-in builds a page of its own."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.app.widgets.charts import chart
    from cutaway.app.widgets.panel import Panel
    from cutaway.app.widgets.results import footer, heading, origin, sections
    from cutaway.app.widgets.text import plain
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["Panel", "chart", "footer", "heading", "origin", "plain", "sections"]
