"""A canvas on which to draw points, or the outline of a region."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import streamlit as st

from cutaway.engine.lab.home import ASSETS
from cutaway.engine.lab.uploads import save_input
from cutaway.engine.plots import theme

_SCRIPT = (ASSETS / "canvas.js").read_text(encoding="utf-8")
_SIDE = 360
_MOST = {"points": 5000, "region": 400}


def canvas(
    key: str,
    mode: Literal["points", "region"],
    on_done: Callable[[str], None],
    box: Sequence[Sequence[float]] = ((-3, -3), (3, 3)),
    backdrop: np.ndarray | None = None,
) -> None:
    """When the user presses Use, `on_done` gets the drawing as an `input:HASH`: a table of x and y.

    `box` is the lower left and the upper right corner, in the table's units. `backdrop` is shaded under the
    drawing: a grid of amounts from 0 to 1 across the box, with its rows from the bottom up.
    """

    def done() -> None:
        shares = np.array(st.session_state[key]["drawn"]["points"], float).reshape(-1, 2)[: _MOST[mode]]
        low, high = np.asarray(box, float)
        rows = "".join(f"{x!r},{y!r}\n" for x, y in (low + shares * (high - low)).tolist())
        on_done(save_input(f"drawn-{mode}.csv", f"x,y\n{rows}".encode()))

    data = {
        "mode": mode,
        "side": _SIDE,
        "most": _MOST[mode],
        "backdrop": None if backdrop is None else backdrop.astype(float).round(2).tolist(),
        "colours": {"ink": theme.METHOD if mode == "points" else theme.ALERT, "shade": theme.GOOD},
    }
    component = st.components.v2.component("cutaway_canvas", js=_SCRIPT, isolate_styles=False)
    component(data=data, key=key, on_drawn_change=done)
