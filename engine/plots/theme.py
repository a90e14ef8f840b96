"""One meaning per colour, on every page. Each reads on the light and on the dark background."""

import html
import re
import textwrap
from typing import Any

import plotly.graph_objects as go

METHOD = "#2587C8"  # the method under test, and "benign" or "negative"
ALERT = "#DD6B10"  # flagged, positive, or the side to look at
BASELINE = "#8A919E"
SELECTED = "#C258A0"
GOOD = "#109E77"
GRID = "rgba(138,145,158,0.2)"
AMOUNT = "Viridis"
SIGNED = [[0.0, METHOD], [0.5, "#B4B9C2"], [1.0, ALERT]]  # centre it on zero
GROUPS = (METHOD, ALERT, GOOD, SELECTED, "#D9A400", "#6CC3F0", "#8C6BD8", "#9C6B4E", "#9DBF3B", "#D1495B")
BASELINE_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")

_AXIS = {
    "gridcolor": GRID,
    "zerolinecolor": GRID,
    "zeroline": False,
    "automargin": True,
    "title": {"standoff": 8, "font": {"size": 13}},
    "ticklabelstandoff": 4,
}
_TEMPLATE = go.layout.Template(
    layout={
        "font": {"family": "Source Sans, Source Sans Pro, system-ui, sans-serif", "size": 13},
        "colorway": GROUPS,
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "margin": {"l": 8, "r": 8, "t": 32, "b": 8},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "title": {"font": {"size": 13}}},
        "hoverlabel": {"align": "left", "namelength": 0},
        "hovermode": "closest",
    }
)


def styled(figure: go.Figure, height: int = 420, **layout: Any) -> go.Figure:
    """Give a figure the lab's look. Text takes the page's colour. Set `uirevision` to keep a zoom over redraws."""
    figure.layout.template = _TEMPLATE
    return figure.update_layout(height=height, **layout)


def unchecked(traces: list[dict[str, Any]], height: int = 420, **layout: Any) -> go.Figure:
    """`styled` for plain plotly.js dictionaries. It skips Plotly's checks, which take most of a redraw's time."""
    layout = {"template": _TEMPLATE.to_plotly_json(), "height": height, **layout}
    figure = go.Figure({"data": traces, "layout": layout}, _validate=False)
    figure._validate = figure.layout._validate = True  # or a caller's later update_layout(title="…") breaks
    return figure


def literal(text: str) -> str:
    """A user's text for a label or a hover, where Plotly would otherwise read tags, $maths$ and %{fields}."""
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def visible(token: str) -> str:
    """A token with a mark for each space, line break and control character."""
    marked = token.replace(" ", "·").replace("\n", "↵").replace("\t", "⇥")
    return re.sub(r"[\x00-\x1f]", lambda match: chr(0x2400 + ord(match[0])), marked) or "∅"


def excerpt(text: str, most: int = 180) -> str:
    """The start of a user's text, wrapped for a hover."""
    return "<br>".join(map(literal, textwrap.wrap(text[:most] + "…" * (len(text) > most), 60)))
