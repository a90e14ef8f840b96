"""Plotly charts that update in place.

Streamlit's own chart is rebuilt whenever its figure changes, which flickers, loses the zoom, takes
twice as long, and reports no click on a heat map. This one keeps its element and calls Plotly.react.
"""

from collections.abc import Callable
from typing import Any

import plotly.graph_objects as go
import streamlit as st

from cutaway.app.plotly_script import PLOTLY_PATH
from cutaway.engine.lab.home import ASSETS

_SCRIPT = (ASSETS / "chart.js").read_text(encoding="utf-8")


def chart(
    figure: go.Figure, key: str, on_select: Callable[[list[Any]], None] | None = None, *, lasso: bool = False
) -> None:
    """`on_select` gets the customdata of the point clicked or, with `lasso`, of the points enclosed.

    `key` also names the file that the chart's camera saves.
    """

    def selected() -> None:
        if on_select:
            on_select(st.session_state[key]["selected"]["points"])

    data = {"figure": figure.to_json(), "name": key, "library": PLOTLY_PATH, "clicks": bool(on_select), "lasso": lasso}
    component = st.components.v2.component("cutaway_chart", js=_SCRIPT, isolate_styles=False)
    component(data=data, key=key, height=figure.layout.height or 420, on_selected_change=selected)
