"""A Play button and a scrubber for a figure."""

from collections.abc import Mapping, Sequence
from typing import Any

from plotly.graph_objects import Figure, Frame

from cutaway.engine.plots import theme


def animated(
    figure: Figure, frames: Mapping[str, Sequence[dict[str, Any]]], prefix: str, milliseconds: int, shown: int = -1
) -> Figure:
    """Each frame changes the figure's first scatter traces. `shown` is the frame that the figure is drawn at."""

    def move(duration: int) -> dict[str, Any]:
        return {"mode": "immediate", "frame": {"duration": duration, "redraw": False}, "transition": {"duration": 0}}

    # Assigning to `frames` would check every array twice, which takes longer than the rest of the figure.
    figure._frame_objs = [
        Frame(
            name=name, traces=list(range(len(parts))), data=[{"type": "scatter", **p} for p in parts], _validate=False
        )
        for name, parts in frames.items()
    ]
    buttons = [
        {"label": "▶ Play", "method": "animate", "args": [None, move(milliseconds) | {"fromcurrent": True}]},
        {"label": "Pause", "method": "animate", "args": [[None], move(0)]},
    ]
    menu = {"type": "buttons", "direction": "left", "buttons": buttons, "showactive": False, "x": 0, "y": 0}
    menu |= {"xanchor": "left", "yanchor": "top", "pad": {"t": 46}, "bordercolor": theme.BASELINE}
    menu |= {"bgcolor": "#E8EEF4", "font": {"color": "#1B2430"}}  # Plotly's hover is light in both themes
    slider = {
        "steps": [{"label": name, "method": "animate", "args": [[name], move(0)]} for name in frames],
        "active": shown % len(frames),
        "currentvalue": {"prefix": prefix, "xanchor": "right", "offset": 0},
        "pad": {"t": 36, "l": 140},
        "minorticklen": 0,
        "bgcolor": theme.BASELINE,
        "borderwidth": 0,
        "tickcolor": theme.BASELINE,
    }
    return figure.update_layout(updatemenus=[menu], sliders=[slider])
