"""The pictures of an extraction: its error, the axes snapping into place, and its cost."""

from typing import Any

import pandas as pd
from plotly.graph_objects import Figure

from cutaway.engine.lab import Result
from cutaway.engine.methods.ellipse.lab.figures import log_axis
from cutaway.engine.plots import theme

_YEAR = 365.25 * 86_400
_TIMES = {"1 ms": 1e-3, "1 s": 1, "1 hour": 3600, "1 month": _YEAR / 12, "100 years": 100 * _YEAR}
_TIMES["100,000 years"] = 1e5 * _YEAR


def error_curve(result: Result, outputs: int | None = None) -> Figure:
    """`outputs` marks one fit."""
    errors, hover = result.tables["errors"], "%{x:,} vectors: error %{y:.1e}"
    traces = [
        _line("Ellipsoid fit", errors["outputs"], errors["axis_error"], theme.METHOD, hover),
        _line("Covariance (baseline)", errors["outputs"], errors["covariance_axis_error"], theme.BASELINE, hover),
    ]
    if (chosen := errors[errors["outputs"] == outputs]).size:
        ring = {"size": 16, "symbol": "circle-open", "line": {"width": 3}}
        traces.append(_line("", chosen["outputs"], chosen["axis_error"], theme.SELECTED, hover))
        traces[-1] |= {"marker": ring, "showlegend": False}
    needed = result.metrics["unknowns"]
    upright = {"x0": needed, "x1": needed, "yref": "paper", "y0": 0, "y1": 1}
    note = {"x": needed, "yref": "paper", "y": 0.02, "xanchor": "right", "showarrow": False}
    return theme.unchecked(
        traces,
        330,
        xaxis={"title": {"text": "Logprob vectors collected"}},
        yaxis=log_axis("Worst relative error of an axis"),
        shapes=[{"type": "line", **upright, "line": {"color": theme.BASELINE, "dash": "dot", "width": 1}}],
        annotations=[{**note, "text": f"{needed:,.0f} unknowns "}],
    )


def recovered_axes(result: Result, outputs: int) -> Figure:
    truth, hover = result.arrays["true_axes"], "axis %{x}: %{y:.6g} nats"
    found = result.arrays["recovered_axes"][result.tables["errors"]["outputs"].tolist().index(outputs)]
    numbers = range(1, len(truth) + 1)
    traces = [
        _line("The model's own", numbers, truth, theme.BASELINE, hover, "dash") | {"mode": "lines"},
        _line("Recovered", numbers, found, theme.METHOD, hover) | {"mode": "markers"},
    ]
    yaxis = {"type": "log", "title": {"text": "Semi-axis (nats)"}}
    return theme.unchecked(traces, 330, xaxis={"title": {"text": "Axis, longest first"}}, yaxis=yaxis)


def cost_curve(result: Result) -> Figure:
    cost = result.tables["cost"]
    measured = cost[~cost["extrapolated"]]
    traces = []
    for name, part in (("Measured", measured), ("Extrapolated, not run", cost.iloc[len(measured) - 1 :])):
        trace = _line(name, part["width"], part["seconds"], theme.METHOD, "%{hovertext}")
        trace["hovertext"] = [
            f"width {row.width:,}: {duration(row.seconds)}<br>{row.fewest_outputs:,} vectors, {row.gigabytes:,.3g} GB"
            for row in part.itertuples()
        ]
        traces.append(trace)
    traces[1] |= {
        "line": {"color": theme.ALERT, "dash": "dot"},
        "marker": {"symbol": "circle-open", "size": 8},
        "mode": "lines+markers+text",
        "text": ["", *(f"{row.model}: {duration(row.seconds)}  " for row in cost[cost["extrapolated"]].itertuples())],
        "textposition": "top left",
        "cliponaxis": False,
    }
    widths = [8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192]
    return theme.unchecked(
        traces[::-1],
        380,
        xaxis={"type": "log", "title": {"text": "Width of the model"}, "tickvals": widths},
        yaxis={"type": "log", "title": {"text": "Time to fit"}, "tickvals": [*_TIMES.values()], "ticktext": [*_TIMES]},
    )


def duration(seconds: float) -> str:
    units = (("years", _YEAR), ("days", 86_400), ("hours", 3600))
    unit, size = next((pair for pair in units if seconds >= 2 * pair[1]), ("s", 1))
    rounded = float(f"{seconds / size:.2g}")
    return f"{rounded:,.0f} {unit}" if rounded >= 10 else f"{rounded:g} {unit}"


def _line(name: str, x: Any, y: Any, colour: str, hover: str, dash: str = "solid") -> dict[str, Any]:
    look = {"name": name, "line": {"color": colour, "dash": dash}, "hovertemplate": hover}
    return {"type": "scatter", "mode": "lines+markers", "x": pd.Series(x).tolist(), "y": pd.Series(y).tolist(), **look}
