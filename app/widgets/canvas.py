"""Drawing by hand: points, the outline of a region, or a falling curve."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import streamlit as st

from cutaway.engine.lab import save_input
from cutaway.engine.paths import ASSETS
from cutaway.engine.plots import theme

_SCRIPT = (ASSETS / "canvas.js").read_text(encoding="utf-8")
_CURVE_SCRIPT = (ASSETS / "curve.js").read_text(encoding="utf-8")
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


def falling_curve(
    key: str, knots: Sequence[float], on_bend: Callable[[list[float]], None], line: np.ndarray, guide: np.ndarray
) -> None:
    """A curve from 1 down to 0, with a handle to drag at each of the evenly spaced inner `knots`.

    `line` is the smooth curve through them and `guide` a dashed one to compare with, both at even times from 0 to 1.
    """

    def bent() -> None:
        moved = np.nan_to_num(np.array(st.session_state[key]["bent"]["knots"], float)[: len(knots)])
        on_bend(np.minimum.accumulate(moved.clip(0, 1)).round(3).tolist())

    data = {
        "knots": list(knots),
        "line": line.round(4).tolist(),
        "guide": guide.round(4).tolist(),
        "colours": {"line": theme.ALERT, "guide": theme.METHOD, "frame": theme.BASELINE},
    }
    component = st.components.v2.component("cutaway_curve", js=_CURVE_SCRIPT, isolate_styles=False)
    component(data=data, key=key, on_bent_change=bent)
