"""The pictures of checks: who wrote what, how far from which ellipse, what a forger gets past, and the ellipsoid."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
from plotly.graph_objects import Figure

from cutaway.engine.lab import Result
from cutaway.engine.plots import theme

_FLOOR, _CEILING = 1e-10, 1e6  # a log axis has no place for 0 or infinity
MOST_POINTS = 4000
SYMBOLS = ("circle", "diamond", "square", "triangle-up", "cross", "star", "hexagon", "triangle-down")
_SOURCES = {
    "model": ("The model's own logprob vectors", theme.METHOD, "circle"),
    "stranger": ("Another model's", theme.ALERT, "diamond"),
}


def log_axis(title: str, **more: Any) -> dict[str, Any]:
    return {"type": "log", "title": {"text": title}, "exponentformat": "power", "dtick": 1, **more}


def short_names(names: Sequence[str]) -> dict[str, str]:
    """The last part of each path or hub id, unless that would make two alike."""
    last = {name: PurePath(name).name[-32:] or name for name in names}
    counts = Counter(last.values())
    return {name: short if counts[short] == 1 else name for name, short in last.items()}


def colours_of(names: Sequence[str]) -> dict[str, str]:
    return {name: theme.GROUPS[n % len(theme.GROUPS)] for n, name in enumerate(names)}


def usual_key(result: Result) -> str:
    """The candidate that is named most often, or failing that the first."""
    counts = result.tables["verdicts"]["model"].value_counts()
    return max(result.details["candidates"], key=lambda name: counts.get(name, 0))


def acceptance(result: Result, candidate: str | None = None, output: int | None = None, height: int = 380) -> Figure:
    """Every output against one key, coloured by its verdict."""
    names, verdicts = result.details["candidates"], result.tables["verdicts"]
    candidate = candidate or usual_key(result)
    checks = result.tables["checks"].query("candidate == @candidate").reset_index(drop=True)
    checks["group"] = verdicts["model"].map(short_names(names)).fillna("none")
    if "token" in verdicts:
        checks["label"] = "“" + verdicts["token"].map(theme.visible).map(theme.literal) + "” · "
    colours = dict(zip(short_names(names).values(), colours_of(names).values(), strict=True))
    return _scatter(checks, colours | {"none": theme.BASELINE}, output, height)


def forgeries(result: Result) -> Figure:
    checks = result.tables["checks"].rename(columns={"attempt": "group"})
    fixed = {"Genuine": theme.METHOD, "Projected into the plane": theme.ALERT, "Copied unchanged": theme.BASELINE}
    spare = iter(theme.GROUPS[2:])
    colours = {name: fixed.get(name) or next(spare) for name in checks["group"].unique()}
    return _scatter(checks, colours, None, height=400)


def _scatter(checks: pd.DataFrame, colours: dict[str, str], selected: int | None, height: int) -> Figure:
    """Residual against distance. The box is the median tolerance of the outputs that pass."""
    checks = checks.dropna(subset="distance")
    checks = checks.iloc[:: max(1, -(-len(checks) // MOST_POINTS))]
    x, y = (checks[name].clip(_FLOOR, _CEILING) for name in ("distance", "residual"))
    traces = []
    for number, (group, colour) in enumerate(colours.items()):
        if (rows := checks["group"] == group).any():
            part = checks[rows]
            passed = part["accepted"].map({True: "passes", False: "fails"})
            traces.append(
                {
                    "type": "scatter",
                    "mode": "markers",
                    "name": theme.literal(group),
                    "x": x[rows].tolist(),
                    "y": y[rows].tolist(),
                    "customdata": part["output"].tolist(),
                    "text": (part.get("label", "") + passed).tolist(),
                    "marker": {"color": colour, "size": 8, "opacity": 0.75, "symbol": SYMBOLS[number % 8]},
                    "hovertemplate": "Output %{customdata} · %{text}<br>distance %{x:.2e}<br>residual %{y:.2e} nats",
                }
            )
    if (chosen := checks["output"] == selected).any():
        ring = {"size": 18, "symbol": "circle-open", "color": theme.SELECTED, "line": {"width": 3}}
        at = {"x": x[chosen].tolist(), "y": y[chosen].tolist()}
        traces.append(
            {"type": "scatter", "mode": "markers", **at, "marker": ring, "showlegend": False, "hoverinfo": "skip"}
        )
    if checks.empty:
        return theme.unchecked([{"type": "scatter"}], height, title={"text": "Too few values for this key"})

    typical = checks[checks["accepted"]] if checks["accepted"].any() else checks
    right, top = (
        float(np.clip(typical[f"{n}_tolerance"].median(), _FLOOR, _CEILING)) for n in ("distance", "residual")
    )
    (left, far), (bottom, high) = _span(x, right), _span(y, top)
    area = {"type": "rect", "x0": left, "y0": bottom, "y1": top, "layer": "below"}
    note = {"y": np.log10(top), "showarrow": False, "yanchor": "bottom"}
    return theme.unchecked(
        traces,
        height,
        showlegend=True,
        xaxis=log_axis("Distance from the ellipse", range=np.log10([left, far]).tolist()),
        yaxis=log_axis("Residual from the plane (nats)", range=np.log10([bottom, high]).tolist()),
        shapes=[
            {**area, "x1": far, "fillcolor": "rgba(138,145,158,0.12)", "line": {"width": 0}},
            {**area, "x1": right, "fillcolor": "rgba(16,158,119,0.15)", "line": {"color": theme.GOOD, "width": 1}},
        ],
        annotations=[
            {**note, "x": np.log10(left), "xanchor": "left", "text": "on the ellipse"},
            {**note, "x": np.log10(far), "xanchor": "right", "text": "in the plane only"},
        ],
    )


def _span(values: pd.Series, limit: float) -> tuple[float, float]:
    return min(values.min() / 2, limit / 10), max(values.max() * 2, limit * 100)


def matrix(result: Result) -> Figure:
    """The median distance of each source's outputs from each key."""
    names = result.details["candidates"]
    checks = result.tables["checks"].merge(result.tables["verdicts"][["output", "source"]])
    cells = checks.groupby(["source", "candidate"])
    distance = cells["distance"].median().unstack().reindex(index=names, columns=names).to_numpy()
    accepted = cells["accepted"].mean().unstack().reindex(index=names, columns=names).to_numpy()
    labels = [theme.literal(name) for name in short_names(names).values()]
    text = [list(map(_cell, *row)) for row in zip(distance, accepted, strict=True)]
    heat = {
        "type": "heatmap",
        "z": np.log10(distance.clip(_FLOOR, _CEILING)).tolist(),
        "x": labels,
        "y": labels,
        "text": text,
        "texttemplate": "%{text}",
        "textfont": {"size": 13},
        "customdata": [[[column, share] for column, share in enumerate(row)] for row in accepted.tolist()],
        "colorscale": theme.AMOUNT,
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
        "hovertemplate": "Written by %{y}<br>key of %{x}<br>median distance %{text}<br>%{customdata[1]:.0%} pass",
    }
    axis = {"type": "category", "showgrid": False}
    wrapped = {
        "tickvals": labels,
        "ticktext": [label.replace("-", "-<br>") if len(label) > 9 else label for label in labels],
    }
    return theme.unchecked(
        [heat],
        340,
        xaxis={**axis, **wrapped, "title": {"text": "Distance from the ellipse of"}, "tickangle": 0},
        yaxis={**axis, **wrapped, "title": {"text": "Written by"}, "autorange": "reversed"},
    )


def _cell(distance: float, accepted: float) -> str:
    if np.isnan(distance):
        return "–"
    number = f"{distance:.0e}".replace("e-0", "e-") if distance < 0.01 else f"{float(f'{distance:.2g}'):g}"
    return number + (" ✓" if accepted > 0.5 else "")


def spectrum(result: Result) -> Figure:
    """The lengths of each ellipse's axes."""
    axes = result.tables["axes"]
    names = result.details.get("candidates") or axes["candidate"].unique().tolist()
    traces = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": theme.literal(label),
            "x": axes.loc[axes["candidate"] == name, "axis"].tolist(),
            "y": axes.loc[axes["candidate"] == name, "length"].tolist(),
            "line": {"color": colours_of(names)[name], "dash": theme.BASELINE_DASHES[number % 5]},
            "hovertemplate": "%{fullData.name}<br>axis %{x}: %{y:.4g} nats",
        }
        for number, (name, label) in enumerate(short_names(names).items())
    ]
    xaxis = {"title": {"text": "Axis, longest first"}}
    return theme.unchecked(traces, 340, xaxis=xaxis, yaxis=log_axis("Semi-axis (nats)"), showlegend=True)


def messages(result: Result, with_log: bool = False) -> Figure:
    """A row of tokens for each message. A cross marks a token that fails."""
    tokens = result.tables["tokens"]
    failed = (~tokens["accepted"]).astype(int).where(~tokens["accepted"] | tokens["logged"] | (not with_log), 2)
    cases = tokens["case"].unique().tolist()
    words = tokens["token"].map(theme.visible).map(theme.literal)
    why = failed.map({0: "passes", 1: "off the ellipse", 2: "genuine, but not logged here"})
    hover = "“" + words + "” · " + why + "<br>residual " + tokens["residual"].map("{:.1e} nats".format)

    def grid(column: pd.Series) -> list[list[Any]]:
        return column.to_numpy().reshape(len(cases), -1).tolist()

    heat = {
        "type": "heatmap",
        "z": grid(failed),
        "x": tokens["position"].unique().tolist(),
        "y": ["<br>".join(textwrap.wrap(case, 20)) for case in cases],
        "text": grid(words + failed.map({0: "", 1: "<br>✕", 2: "<br>✕ log"})),
        "hovertext": grid(hover),
        "texttemplate": "%{text}",
        "textfont": {"size": 12, "color": "#111"},
        "colorscale": [[0, "#BFDDF2"], [0.5, "#F5A866"], [1, "#E8B9D9"]],
        "zmin": 0,
        "zmax": 2,
        "showscale": False,
        "xgap": 2,
        "ygap": 6,
        "hovertemplate": "%{hovertext}",
    }
    xaxis = {
        "title": {"text": "Token"},
        "showgrid": False,
        "dtick": 1,
        "range": [0.5, min(tokens["position"].max(), 16) + 0.5],
    }
    return theme.unchecked(
        [heat],
        330,
        xaxis=xaxis,
        yaxis={"autorange": "reversed", "showgrid": False},
        dragmode="pan",
        margin={"t": 8, "l": 8, "r": 8, "b": 8},
    )


def ellipsoid(result: Result, gaps: bool = False, height: int = 470) -> Figure:
    """`gaps` joins each of the stranger's outputs to the place on the surface that it misses."""
    points, axes = result.tables["points"], result.arrays["drawn_axes"]
    turn, tilt = np.meshgrid(np.linspace(0, 2 * np.pi, 49), np.linspace(0, np.pi, 25))
    surface = np.stack([np.cos(tilt), np.sin(tilt) * np.cos(turn), np.sin(tilt) * np.sin(turn)], -1) * axes
    skin = {"colorscale": [[0, theme.METHOD], [1, theme.METHOD]], "opacity": 0.13, "showscale": False}
    contours = {name: {"highlight": False} for name in "xyz"}
    traces = [
        {"type": "surface", **_xyz(surface), **skin, "contours": contours, "hoverinfo": "skip"},
        _lines([*surface[2:-1:2], *surface[:, :-1:4].swapaxes(0, 1)], "rgba(138,145,158,0.55)"),
    ]
    if gaps:
        missed = points[points["source"] == "stranger"]
        ends = missed[["x", "y", "z"]].to_numpy()
        feet = ends / np.linalg.norm(ends / axes, axis=1, keepdims=True).clip(1e-9)
        traces.append(_lines(list(np.stack([ends, feet], 1)), "rgba(221,107,16,0.45)"))
    for source, (name, colour, symbol) in _SOURCES.items():
        part = points[points["source"] == source]
        traces.append(
            {
                "type": "scatter3d",
                "mode": "markers",
                "name": name,
                **_xyz(part[["x", "y", "z"]].to_numpy()),
                "text": _hover(part),
                "marker": {"size": 2.8, "color": colour, "symbol": symbol},
                "hovertemplate": "%{text}",
            }
        )
    # Equal scales, in a box whose longest side is fixed.
    reach = np.maximum(axes, points[["x", "y", "z"]].abs().max().to_numpy()) * 1.02
    scene: dict[str, Any] = {
        f"{n}axis": {"visible": False, "range": [-r, r]} for n, r in zip("xyz", reach, strict=True)
    }
    scene["aspectratio"] = dict(zip("xyz", 2 * reach / reach.max(), strict=True))
    scene["camera"] = {"eye": {"x": 0.5, "y": -1.75, "z": 1.0}}
    legend = {"itemsizing": "constant", "orientation": "h", "x": 0, "y": 1, "yanchor": "top"}
    return theme.unchecked(
        traces, height, scene=scene, legend=legend, margin=dict.fromkeys("lrtb", 0), uirevision=result.id
    )


def radii(result: Result) -> Figure:
    """The same outputs by their distance from the surface."""
    points = result.tables["points"]
    traces = []
    for source, (name, colour, _) in _SOURCES.items():
        logs = np.log10(points.loc[points["source"] == source, "distance"].clip(1e-10, 1e6))
        bins = {"xbins": {"size": 0.25}, "marker": {"color": colour}, "hovertemplate": f"{name}: %{{y}}"}
        traces.append({"type": "histogram", "name": name, "x": logs.tolist(), **bins})
    powers = list(range(-10, 7, 2))
    ticks = {"tickvals": powers, "ticktext": [f"10<sup>{power}</sup>".replace("-", "−") for power in powers]}
    xaxis = {"title": {"text": "Distance from the ellipse"}, **ticks}
    return theme.unchecked(
        traces, 220, xaxis=xaxis, yaxis={"title": {"text": "Vectors"}}, barmode="overlay", showlegend=False
    )


def loss_curves(result: Result) -> Figure:
    traces = [
        {
            "type": "scatter",
            "name": "The model" if source == "model" else "The other model",
            "x": part["step"].tolist(),
            "y": part["loss"].tolist(),
            "line": {"color": _SOURCES[str(source)][1], "width": 1.5},
            "hovertemplate": "%{fullData.name}<br>step %{x}: %{y:.3g} nats",
        }
        for source, part in result.tables["losses"].groupby("source")
    ]
    titles = {"xaxis": {"title": {"text": "Training step"}}, "yaxis": {"title": {"text": "Loss (nats)"}}}
    return theme.unchecked(traces, 220, **titles)


def _xyz(points: np.ndarray) -> dict[str, Any]:
    return {name: points[..., n].round(3).tolist() for n, name in enumerate("xyz")}


def _lines(paths: list[np.ndarray], colour: str) -> dict[str, Any]:
    joined = np.concatenate([part for path in paths for part in (path, np.full((1, 3), np.nan))])
    look = {"line": {"color": colour, "width": 1.5}, "showlegend": False, "hoverinfo": "skip"}
    return {"type": "scatter3d", "mode": "lines", **_xyz(joined), **look}


def _hover(points: pd.DataFrame) -> list[str]:
    return [
        f"After “{theme.literal(theme.visible(after))}”<br>distance {distance:.1e}"
        for after, distance in zip(points["after"], points["distance"], strict=True)
    ]
