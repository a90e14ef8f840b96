"""The pictures that run along a text: whose ellipse each token lies on, and how far a server is from its reference."""

from typing import Any

import numpy as np
import pandas as pd
from plotly.graph_objects import Figure

from cutaway.engine.lab import Result
from cutaway.engine.methods.ellipse.lab.figures import MOST_POINTS, SYMBOLS, colours_of, log_axis, short_names
from cutaway.engine.plots import theme

_MOST_LABELS = 72
_BAND = "rgba(138,145,158,0.12)"


def signatures(result: Result, output: int | None = None, height: int = 440) -> Figure:
    """Each output's distance from every candidate's ellipse, in reading order. `output` dims all but one."""
    names, verdicts = result.details["candidates"], result.tables["verdicts"]
    shown = verdicts.iloc[:: max(1, -(-len(result.tables["checks"]) // MOST_POINTS))]
    checks = result.tables["checks"].merge(shown[["output"]])
    short, colours, traces = short_names(names), colours_of(names), []
    for number, name in enumerate(names):
        part = checks[checks["candidate"] == name]
        is_lit = (part["output"] == output) | (output is None)
        marker = {"color": colours[name], "size": np.where(part["accepted"], 9, 6) + 4 * (part["output"] == output)}
        marker |= {"symbol": [SYMBOLS[number % 8] + "-open" * (not passes) for passes in part["accepted"]]}
        traces.append(
            {
                "type": "scatter",
                "mode": "lines+markers",
                "name": theme.literal(short[name]),
                "x": part["output"].tolist(),
                "y": part["distance"].clip(1e-10, 1e6).tolist(),
                "customdata": part["output"].tolist(),
                "text": (
                    _names_of(shown, "output") + part["accepted"].map({True: " · passes", False: " · fails"}).values
                ).tolist(),
                "marker": marker | {"size": marker["size"].tolist(), "opacity": np.where(is_lit, 1, 0.15).tolist()},
                "line": {"color": colours[name] + ("66" if output is None else "22"), "width": 1.2},
                "hovertemplate": "%{text}<br>distance %{y:.1e} from the ellipse of %{fullData.name}",
            }
        )
    shapes, notes = [], []
    if "source" in verdicts:
        for number, (source, part) in enumerate(verdicts.groupby("source", sort=False)):
            left, right = part["output"].min() - 0.5, part["output"].max() + 0.5
            strip = {"type": "rect", "x0": left, "x1": right, "yref": "paper", "line": {"width": 0}, "layer": "below"}
            shapes.append({**strip, "y0": 1, "y1": 1.015, "fillcolor": colours.get(str(source), theme.BASELINE)})
            shapes += [{**strip, "y0": 0, "y1": 1, "fillcolor": _BAND}] * (number % 2)
            label = theme.literal(short.get(str(source)) or short_names([str(source)])[str(source)])
            at = {"x": (left + right) / 2, "yref": "paper", "y": 1.015, "yanchor": "bottom", "showarrow": False}
            notes.append({**at, "text": f"Written by<br><b>{label}</b>", "font": {"size": 12}})
    return theme.unchecked(
        traces,
        height,
        xaxis=_token_axis(shown, "output"),
        yaxis=log_axis("Distance from the ellipse", dtick=2),
        shapes=shapes,
        annotations=notes,
        showlegend=True,
        legend={"title": {"text": "Ellipse of"}, "yref": "container", "y": 0, "yanchor": "bottom"},
        margin={"t": 44 if notes else 8, "l": 8, "r": 8, "b": 8},
    )


def gaps(result: Result, token: int | None = None, height: int = 400) -> Figure:
    """The gap at each token against the noise of a 16-bit run. `token` rings one, by its `number`."""
    tokens = result.tables["tokens"]
    shown = tokens.iloc[:: max(1, -(-len(tokens) // MOST_POINTS))]
    gap, noise = (shown[name].clip(1e-4, 30) for name in ("gap", "noise"))
    hover = _names_of(shown, "position") + " of exchange " + shown["exchange"].astype(str)
    hover += shown["gap"].map("<br>gap {:.2g} nats".format) + shown["noise"].map("<br>noise {:.2g} nats".format)
    along = {"type": "scatter", "x": shown["number"].tolist(), "customdata": shown["number"].tolist()}
    along |= {"text": hover.tolist(), "hovertemplate": "%{text}"}
    colour = {"same": theme.METHOD, "different": theme.ALERT}.get(result.details["verdict"], theme.GROUPS[4])
    traces = [
        {
            **along,
            "name": "A 16-bit run of the reference",
            "mode": "lines",
            "y": noise.tolist(),
            "fill": "tozeroy",
            "fillcolor": "rgba(138,145,158,0.25)",
            "line": {"color": theme.BASELINE, "width": 1.5, "shape": "hvh"},
        },
        {**along, "name": "The server", "mode": "markers", "y": gap.tolist(), "marker": {"color": colour, "size": 8}},
    ]
    if (chosen := shown["number"] == token).any():
        ring = {"size": 18, "symbol": "circle-open", "color": theme.SELECTED, "line": {"width": 3}}
        at = {"x": [token], "y": gap[chosen].tolist(), "showlegend": False, "hoverinfo": "skip"}
        traces.append({"type": "scatter", "mode": "markers", **at, "marker": ring})
    ticks = {"tickvals": [1e-4, 1e-3, 0.01, 0.1, 1, 10], "ticktext": ["≤ 0.0001", "0.001", "0.01", "0.1", "1", "10"]}
    yaxis = {"type": "log", "title": {"text": "Gap from the reference (nats)"}, "range": [-4.2, 1.6], **ticks}
    return theme.unchecked(traces, height, xaxis=_token_axis(shown, "number"), yaxis=yaxis, showlegend=True)


def listed_at(result: Result, token: int, height: int = 300) -> Figure:
    """The logprobs that the server listed at one token, beside the reference's."""
    at = result.tables["tokens"].iloc[token - 1]
    listed = result.tables["listed"]
    rows = listed[listed["number"] == token].head(40)
    served = rows["served"] * at["temperature"]
    served += 0 if at["temperature"] == 1 else (rows["reference"] - served).mean()
    along = {"type": "scatter", "mode": "markers", "x": list(range(len(rows)))}
    along |= {"text": _labels(rows).tolist(), "hovertemplate": "“%{text}” · %{fullData.name}: %{y:.3f} nats"}
    dash = {"symbol": "line-ew", "size": 16, "line": {"width": 3, "color": theme.BASELINE}}
    traces = [
        {**along, "name": "The reference", "y": rows["reference"].tolist(), "marker": dash},
        {**along, "name": "The server", "y": served.tolist(), "marker": {"color": theme.SELECTED, "size": 8}},
    ]
    xaxis = {"tickvals": along["x"], "ticktext": along["text"], "title": {"text": "Tokens that the server listed"}}
    return theme.unchecked(traces, height, xaxis=xaxis, yaxis={"title": {"text": "Logprob (nats)"}})


def _labels(rows: pd.DataFrame) -> pd.Series:
    return rows["token"].str[:24].map(theme.visible).map(theme.literal)


def _names_of(rows: pd.DataFrame, place: str) -> pd.Series:
    numbers = rows[place].astype(str)
    return "“" + _labels(rows) + "” · token " + numbers if "token" in rows else "Output " + numbers


def _token_axis(rows: pd.DataFrame, place: str) -> dict[str, Any]:
    axis = {"showgrid": False, "range": [0.3, rows[place].max() + 0.7]}
    if "token" not in rows or len(rows) > _MOST_LABELS:
        return axis | {"title": {"text": "Token" if "token" in rows else "Output"}}
    labels = {"tickvals": rows[place].tolist(), "ticktext": _labels(rows).tolist()}
    return axis | labels | {"tickangle": -60, "tickfont": {"size": 12}}
