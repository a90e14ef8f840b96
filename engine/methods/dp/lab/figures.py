"""Ellipses and the Poincaré disk, error against the budget, the audit's curve, a release and the ledger."""

from typing import Any

import numpy as np
from plotly.graph_objects import Figure

from cutaway.engine.lab import Result
from cutaway.engine.plots import theme

Trace = dict[str, Any]
_TURN = np.linspace(0, 2 * np.pi, 61)
_CIRCLE = np.stack([np.cos(_TURN), np.sin(_TURN)], 1)
_DECADES = {"type": "log", "dtick": 1, "exponentformat": "none"}
_MOST_ELLIPSES = 40
_CLICKS_ACROSS = 25
_GROUPS = {
    "rows": ("Rows", theme.BASELINE),
    "releases": ("Noisy releases", theme.METHOD),
    "mean": ("True mean", theme.ALERT),
    "footpoint": ("Footpoint (a public guess)", theme.GOOD),
}


def scene(result: Result) -> Figure:
    """The points themselves, beside their offsets from the public centre, where a click moves the footpoint."""
    is_disk, radius = result.settings["metric"] == "hyperbolic", result.settings["radius"]
    beside, traces = {"xaxis": "x2", "yaxis": "y2"}, []
    for group in _GROUPS:
        points = result.arrays[f"{group}_points"]
        traces.append(_markers(points, group) if is_disk else _ellipses(points[:_MOST_ELLIPSES], group))
        traces.append(_markers(result.arrays[f"{group}_offsets"], group) | beside | {"showlegend": False})
    traces.append(_outline(radius * _CIRCLE, "Public ball", theme.SELECTED, "dot") | beside)

    side = np.linspace(-1, 1, _CLICKS_ACROSS) * min(1.25 * radius, 5)
    places = np.stack(np.meshgrid(side, side), -1).reshape(-1, 2).round(2)
    traces.append(_click_targets(places, places) | beside)
    if is_disk:
        traces.append(_outline(_CIRCLE, "", theme.BASELINE, "solid"))
        traces.append(
            _outline(result.arrays["ball_points"], "Public ball", theme.SELECTED, "dot") | {"showlegend": False}
        )
        if result.settings["centre"] is None:
            lengths = np.linalg.norm(places, axis=1, keepdims=True).clip(1e-9)
            traces.append(_click_targets(places * np.tanh(lengths / 2) / lengths, places))

    dimension = int(result.metrics["dimension"])
    whole = dimension <= (2 if is_disk else 3)
    left = "The Poincaré disk" if is_disk else "Each matrix as an ellipse"
    left += "" if whole else " (first two variables)"
    right = "The flat tangent space" + f" (2 of {dimension} axes)" * (dimension > 2)
    bare = {"showgrid": False, "showticklabels": False, "constrain": "domain"}
    return theme.unchecked(
        traces,
        430,
        legend={"itemsizing": "constant"},
        meta={"least_width": 520},
        xaxis=bare | {"domain": [0, 0.49], "title": {"text": left}},
        yaxis=bare | {"scaleanchor": "x"},
        xaxis2=bare | {"domain": [0.51, 1], "anchor": "y2", "title": {"text": right}},
        yaxis2=bare | {"anchor": "x2", "scaleanchor": "x2"},
    )


def error_by_budget(result: Result) -> Figure:
    table, symbol = result.tables["errors"], "μ" if result.settings["mu"] else "ε"
    lines = {
        "error": ("This method, clipped", theme.METHOD, "solid", 3),
        "error_unclipped": ("This method, as published", theme.METHOD, "dot", 2),
        "bound": ("The paper's bound on the error", theme.ALERT, "dash", 2),
        "error_riemannian": ("Riemannian Laplace", theme.BASELINE, "solid", 1.5),
        "error_footpoint": ("The footpoint alone", theme.GOOD, "dot", 1.5),
    }
    traces = [
        _curve(table["loss"], table[column], name, {"color": colour, "dash": dash, "width": width}, symbol)
        for column, (name, colour, dash, width) in lines.items()
    ]
    here = {"x": [result.settings["mu"] or result.settings["epsilon"]], "y": [result.metrics["error"]]}
    traces.append(here | {"marker": {"size": 11, "color": theme.METHOD}, "showlegend": False, "hoverinfo": "skip"})
    across = {**_DECADES, "title": {"text": f"privacy loss {symbol} (smaller is more private)"}}
    return theme.unchecked(
        traces,
        380,
        xaxis=across,
        yaxis={**_DECADES, "title": {"text": "mean distance to the true mean"}},
    )


def error_by_footpoint(result: Result) -> Figure:
    table = result.tables["footpoints"]
    flat = [result.metrics["error_flat"]] * len(table)
    traces = [
        _curve(
            table["distance"], table["error_unclipped"], "Unclipped", {"color": theme.METHOD, "width": 3}, "distance"
        ),
        _curve(table["distance"], flat, "In flat space", {"color": theme.BASELINE, "dash": "dash"}, "distance"),
    ]
    up = {"rangemode": "tozero", "title": {"text": "mean distance to the true mean"}}
    return theme.unchecked(traces, 380, xaxis={"title": {"text": "the footpoint's distance from the mean"}}, yaxis=up)


def audit_curve(result: Result) -> Figure:
    """The best test's rates under the guarantee's limit, on plain and on logarithmic axes."""
    table, traces = result.tables["roc"], []
    false = table["false_positive_rate"]
    colour = theme.ALERT if result.metrics["violated"] else theme.METHOD
    lines: list[tuple[Any, str, Trace]] = [
        (table["true_positive_rate"], "The auditor", {"color": colour, "width": 3}),
        (table["limit"], "The guarantee's limit", {"color": theme.GOOD, "dash": "dash"}),
        (false, "Guessing", {"color": theme.BASELINE, "dash": "dot", "width": 1}),
    ]
    for axes in ({}, {"xaxis": "x2", "yaxis": "y2", "showlegend": False}):
        traces += [_curve(false, rates, name, line, "false alarms") | axes for rates, name, line in lines]
    across, up = {"title": {"text": "false-positive rate"}}, {"title": {"text": "true-positive rate"}}
    return theme.unchecked(
        traces,
        420,
        meta={"least_width": 520},
        xaxis=across | {"domain": [0, 0.45]},
        yaxis=up,
        xaxis2=across | {"domain": [0.55, 1], "anchor": "y2", **_DECADES},
        yaxis2={"anchor": "x2", **_DECADES},
    )


def private_value(result: Result) -> Figure:
    """The released matrix, or the released point's coordinates. It reads nothing else."""
    value = result.arrays["private_mean"]
    if value.ndim == 1:
        bars = {"type": "bar", "x": list(range(1, len(value) + 1)), "y": value.tolist()}
        bars |= {"hovertemplate": "coordinate %{x} · %{y:.4g}<extra></extra>"}
        return theme.unchecked([bars], 360, xaxis={"title": {"text": "coordinate"}, "type": "category"})
    numbers = list(range(1, len(value) + 1))
    cells = {"type": "heatmap", "z": value.tolist(), "x": numbers, "y": numbers, "colorscale": theme.SIGNED, "zmid": 0}
    cells |= {"texttemplate": "%{z:.3g}" * (len(value) <= 8), "textfont": {"size": 14}, "xgap": 2, "ygap": 2}
    cells |= {"hovertemplate": "row %{y}, column %{x} · %{z:.4g}<extra></extra>"}
    axis = {"type": "category", "showgrid": False, "constrain": "domain"}
    return theme.unchecked([cells], 360, xaxis=axis, yaxis=axis | {"autorange": "reversed", "scaleanchor": "x"})


def spending(result: Result) -> Figure:
    amounts = {"Spent": result.metrics["epsilon"], "Left": result.metrics.get("epsilon_left")}
    traces = [
        {"type": "bar", "orientation": "h", "x": [amount], "y": [""], "name": name, "marker": {"color": colour}}
        for (name, amount), colour in zip(amounts.items(), (theme.METHOD, theme.BASELINE), strict=True)
        if amount is not None
    ]
    return theme.unchecked(traces, 160, barmode="stack", showlegend=True, xaxis={"title": {"text": "total ε"}})


def _xy(points: np.ndarray) -> Trace:
    return {"x": points[:, 0].tolist(), "y": points[:, 1].tolist()}


def _markers(points: np.ndarray, group: str) -> Trace:
    name, colour = _GROUPS[group]
    symbol = {"mean": "x", "footpoint": "diamond"}.get(group)
    marker = {
        "color": colour,
        "size": 12 if symbol else 5,
        "symbol": symbol or "circle",
        "opacity": 1 if symbol else 0.5,
    }
    return _xy(points) | {"mode": "markers", "marker": marker, "name": name, "legendgroup": name, "hoverinfo": "skip"}


def _ellipses(matrices: np.ndarray, group: str) -> Trace:
    """The unit circle under each matrix's square root. A 1×1 matrix is a circle."""
    values, vectors = np.linalg.eigh(matrices * np.eye(2) if matrices.shape[-1] == 1 else matrices)
    outlines = _CIRCLE @ (vectors * np.sqrt(values.clip(0))[:, None]).mT
    joined = np.pad(outlines, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2)
    is_single = group in ("mean", "footpoint")
    trace = _outline(joined, *_GROUPS[group], "dash" if group == "mean" else "solid")
    trace["line"]["width"] = 2.5 if is_single else 1
    return trace | {"opacity": 1 if is_single else 0.5}


def _outline(points: np.ndarray, name: str, colour: str, dash: str) -> Trace:
    line = {"mode": "lines", "line": {"color": colour, "dash": dash, "width": 1.5}, "hoverinfo": "skip"}
    return _xy(points) | line | {"name": name, "legendgroup": name, "showlegend": bool(name)}


def _click_targets(points: np.ndarray, shifts: np.ndarray) -> Trace:
    hidden = {"mode": "markers", "marker": {"size": 14, "opacity": 0, "color": theme.GOOD}, "showlegend": False}
    return (
        _xy(points)
        | hidden
        | {"customdata": shifts.tolist(), "hovertemplate": "Move the footpoint here<extra></extra>"}
    )


def _curve(x: Any, y: Any, name: str, line: Trace, across: str) -> Trace:
    hover = f"{name} · %{{y:.3g}} · {across} %{{x:.3g}}<extra></extra>"
    return {"x": list(x), "y": list(y), "mode": "lines", "name": name, "line": line, "hovertemplate": hover}
