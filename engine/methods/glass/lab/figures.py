"""Each experiment's main figure, and the line charts."""

from typing import Any

import numpy as np
from plotly.graph_objects import Figure

from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.lab import Result
from cutaway.engine.methods.glass.lab import image_figures, point_figures
from cutaway.engine.methods.glass.names import NAMES, colour_of
from cutaway.engine.plots import theme

TASKS = {"posterior": "Posterior", "transition": "One transition", "sample": "Whole samples", "value": "Value"}
_STYLES = {
    "glass": ("solid", "circle"),
    "glass_euler": ("dot", "circle-open"),
    "ode": ("dashdot", "diamond"),
    "sde": ("solid", "square"),
    "ancestral": ("dot", "triangle-up"),
}


def is_images(result: Result) -> bool:
    return result.details["space"] == "images"


def samples(result: Result, **view: Any) -> Figure:
    return image_figures.film_strip(result) if is_images(result) else point_figures.paths(result, **view)


def posterior(result: Result) -> Figure:
    return image_figures.film_strip(result) if is_images(result) else point_figures.posterior(result)


def steering(result: Result) -> Figure:
    return image_figures.film_strip(result) if is_images(result) else point_figures.steered(result)


def error_curves(result: Result, task: str = "posterior") -> Figure:
    """Error against counted calls, with 95% bands over seeds."""
    if task not in TASKS:
        raise CutawayError(f"There is no task {task!r}. {suggest(task, TASKS)}")
    curves = result.tables["curves"]
    curves, traces = curves[curves["task"] == task], []
    calls = np.unique(curves["model_calls"][curves["model_calls"] > 0])
    for name, rows in curves.groupby("sampler", sort=False):
        if name not in _STYLES:
            line = {"dash": "dash", "color": theme.GOOD if name == "floor" else theme.ALERT}
            traces.append(_line(calls[[0, -1]], np.repeat(rows["error"].to_numpy(), 2), NAMES[name], line))
            continue
        x, error, colour = rows["model_calls"].to_numpy(), rows["error"].to_numpy(), colour_of(name)
        low = np.maximum(rows["low"].to_numpy(), error / 3)  # a log axis has no room for 0
        band = _line(np.r_[x, x[::-1]], np.r_[rows["high"], low[::-1]], NAMES[name], {"width": 0})
        band |= {"fill": "toself", "fillcolor": colour + "22", "showlegend": False, "hoverinfo": "skip"}
        dash, symbol = _STYLES[name]
        curve = _line(x, error, NAMES[name], {"color": colour, "dash": dash})
        traces += [
            band | {"hovertemplate": None},
            curve | {"mode": "lines+markers", "marker": {"symbol": symbol, "size": 8}},
        ]
    measure = "root mean square error of the value" if task == "value" else "sliced Wasserstein distance"
    return theme.unchecked(
        traces,
        400,
        xaxis={"type": "log", "title": {"text": "model calls per sample"}, "tickvals": calls.tolist()},
        yaxis={"type": "log", "title": {"text": measure}, "dtick": "D2", "tickformat": "~g"},
    )


def inner_clock(result: Result) -> Figure:
    """The time t* at which the model is asked, at each inner time s."""
    calls, (_, t_next) = result.tables["inner_calls"], result.details["times"]
    asked = _line(
        calls["inner_time"].to_numpy(), calls["model_time"].to_numpy(), "asked at t*", {"color": theme.METHOD}
    )
    end = _line(np.array([0, 1]), np.array([t_next] * 2), "next time", {"color": theme.BASELINE, "dash": "dash"})
    axes = {"xaxis": {"title": {"text": "inner time s"}}, "yaxis": {"range": [0, 1.02], "title": {"text": "time"}}}
    return theme.unchecked([asked | {"mode": "lines+markers"}, end], 300, **axes)


def training_curve(result: Result, table: str) -> Figure:
    """`loss`, or the samples' error at the `snapshots`."""
    rows, is_loss = result.tables[table], table == "loss"
    name = "flow-matching loss" if is_loss else "error of the samples"
    traces = [_line(rows["step"].to_numpy(), rows.iloc[:, 1].to_numpy(), name, {"color": theme.METHOD})]
    if not is_loss:
        exact = np.repeat(result.metrics["error_exact_denoiser"], 2)
        line = {"color": theme.BASELINE, "dash": "dash"}
        traces.append(_line(rows["step"].to_numpy()[[0, -1]], exact, "with the exact denoiser", line))
    y_axis = {} if is_loss else {"rangemode": "tozero"}
    return theme.unchecked(traces, 195, showlegend=True, xaxis={"title": {"text": "step"}}, yaxis=y_axis)


def _line(x: np.ndarray, y: np.ndarray, name: str, line: dict[str, Any]) -> dict[str, Any]:
    labels = {"name": name, "legendgroup": name, "hovertemplate": f"{name}: %{{y:.3g}} at %{{x:.3~g}}<extra></extra>"}
    return {"type": "scatter", "mode": "lines", "x": x, "y": y, "line": line} | labels
