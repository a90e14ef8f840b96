"""The ellipsoid in three dimensions, with outputs on it and off it."""

from typing import Any

import numpy as np
import pandas as pd
from plotly.graph_objects import Figure

from cutaway.engine.lab import Result
from cutaway.engine.plots import theme

_SOURCES = {
    "model": ("Its own outputs", theme.METHOD, "circle"),
    "stranger": ("A stranger's", theme.ALERT, "diamond"),
}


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
        traces, 220, xaxis=xaxis, yaxis={"title": {"text": "Outputs"}}, barmode="overlay", showlegend=False
    )


def loss_curves(result: Result) -> Figure:
    traces = [
        {
            "type": "scatter",
            "name": f"The {source}",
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
    line = {"color": colour, "width": 1.5}
    return {
        "type": "scatter3d",
        "mode": "lines",
        **_xyz(joined),
        "line": line,
        "showlegend": False,
        "hoverinfo": "skip",
    }


def _hover(points: pd.DataFrame) -> list[str]:
    return [
        f"After “{theme.literal(theme.visible(after))}”<br>distance {distance:.1e}"
        for after, distance in zip(points["after"], points["distance"], strict=True)
    ]
