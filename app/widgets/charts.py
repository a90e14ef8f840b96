"""Plotly charts that update in place.

Streamlit's own chart is rebuilt whenever its figure changes, which flickers, loses the zoom, takes
twice as long, and reports no click on a heat map. This one keeps its element and calls Plotly.react.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import plotly.graph_objects as go
import streamlit as st

from cutaway.app.page_head import PLOTLY_PATH
from cutaway.app.state.links import remember, remembered_number
from cutaway.engine.lab import Drawn, Result, as_drawn
from cutaway.engine.paths import ASSETS

_SCRIPT = (ASSETS / "chart.js").read_text(encoding="utf-8")
_SLIDER_HEIGHT = 28


def kept(draw: Callable[..., go.Figure], *arguments: Any, **view: Any) -> Drawn:
    """`draw(*arguments, **view)`, done once for all who open the same view. Pass runs and hashable values."""
    slot = _slot(draw, *map(_name, arguments), **{name: _name(value) for name, value in view.items()})
    if not slot:
        slot.append(as_drawn(draw(*arguments, **view)))
    return slot[0]


class RankSlider(NamedTuple):
    """Shows the first so many of a figure's ranked lines, as chart.js says. `name` keeps it in the address."""

    label: str
    name: str
    usual: int


def chart(
    figure: go.Figure | Drawn,
    key: str,
    on_select: Callable[[list[Any]], None] | None = None,
    *,
    lasso: bool = False,
    slider: RankSlider | None = None,
) -> None:
    """`on_select` gets the customdata of the point clicked or, with `lasso`, of the points enclosed.

    `key` also names the file that the chart's camera saves.
    """

    def selected() -> None:
        if on_select:
            on_select(st.session_state[key]["selected"]["points"])

    def slid() -> None:
        if slider:
            remember(slider.name, int(st.session_state[key]["slid"]))

    drawn = figure if isinstance(figure, Drawn) else as_drawn(figure)
    data = {"figure": drawn.json, "name": key, "library": PLOTLY_PATH, "clicks": bool(on_select), "lasso": lasso}
    if slider:
        linked = remembered_number(slider.name)
        data["slider"] = slider._asdict() | {"value": slider.usual if linked is None else linked}
    component = st.components.v2.component("cutaway_chart", js=_SCRIPT, isolate_styles=False)
    height = drawn.height + _SLIDER_HEIGHT * bool(slider)
    component(data=data, key=key, height=height, on_selected_change=selected, on_slid_change=slid)


@lru_cache(maxsize=64)
def _slot(*_names: Any, **_view: Any) -> list[Drawn]:
    return []


def _name(value: Any) -> Any:
    """A run by its folder, so that the cache does not keep its arrays in memory."""
    return (value.folder, value.created) if isinstance(value, Result) else value
