"""Ellipse signatures: see one, identify by it, forge it, extract it, and sign with it."""

from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import heading, sections
from cutaway.pages.ellipse import attacks, naming, shape

_SECTIONS = {
    "Shape": ("inspect", shape.section),
    "Line-up": ("compare", naming.lineup_section),
    "Identify": ("identify", naming.identify_section),
    "Forge": ("forge", attacks.forge_section),
    "Extract": ("extract", attacks.extract_section),
    "Verify": ("verify", attacks.verify_section),
    "Save a key": ("key", naming.key_section),
}


def render() -> None:
    heading("ellipse")
    name, draw = _SECTIONS[sections({title: f"ellipse.{name}" for title, (name, _) in _SECTIONS.items()})]
    # A real key is tens of megabytes, so none ships.
    draw(Panel(name, f"ellipse.{name}", None if name == "key" else f"ellipse-{name}"))
