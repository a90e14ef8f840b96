"""Maps and graphs of the edges before and after, their distribution, the statistics' ratios, and true removals."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from cutaway.engine.lab import Result
from cutaway.engine.methods.circuits.lab.settings import TITLES
from cutaway.engine.plots import theme

STATISTICS = {"intensity": "higher", "complexity": "higher", "kurtosis": "lower", "diversity": "higher"}  # the paper's
_DECADES = 4


def pair(result: Result, arm: str = "grpo") -> tuple[str, str]:
    """The two models on show."""
    return result.details["first"], "after" if result.experiment == "circuits.compare" else arm


def title(model: str) -> str:
    return TITLES[model][0].upper() + TITLES[model][1:]


def maps(result: Result, arm: str = "grpo", selected: int | None = None) -> go.Figure:
    """Before and after on one logarithmic scale, and their difference."""
    edges, (first, second) = result.tables["edges"], pair(result, arm)
    sources, destinations = (list(edges[column].unique()) for column in ("source", "destination"))
    y, x = _places(edges)
    top = float(np.log10(max(edges[first].max(), edges[second].max(), 1e-12)))
    change = (edges[second] - edges[first]).to_numpy()
    reach = float(np.quantile(np.abs(change), 0.99)) or 1e-12
    figure = make_subplots(
        1, 3, shared_yaxes=True, horizontal_spacing=0.02, subplot_titles=[title(first), title(second), "Difference"]
    )
    hover = _hovers(edges, first, second)
    for column, values in enumerate([edges[first], edges[second], change], 1):
        grid = np.full((len(sources), len(destinations)), np.nan, np.float32)
        grid[y, x] = values if column == 3 else np.log10(np.maximum(values, 1e-12))
        axis = "coloraxis2" if column == 3 else "coloraxis"
        figure.add_heatmap(z=grid, coloraxis=axis, hoverinfo="skip", row=1, col=column)
        points = {"x": x, "y": y, "customdata": list(range(len(edges))), "text": hover, "hoverinfo": "text"}
        figure.add_scatter(**points, mode="markers", marker={"opacity": 0, "size": 4}, row=1, col=column)
        if selected is not None:
            ring = {"symbol": "square-open", "size": 16, "color": theme.SELECTED, "line_width": 3}
            figure.add_scatter(x=[x[selected]], y=[y[selected]], marker=ring, hoverinfo="skip", row=1, col=column)
    figure.update_xaxes(**_ticks(destinations, 6, skip=1), tickangle=-45).update_yaxes(**_ticks(sources, 9))
    figure.update_yaxes(range=[len(sources) - 0.5, -0.5]).update_xaxes(range=[-0.5, len(destinations) - 0.5])
    figure.update_annotations(font_size=14).update_xaxes(title="The block that reads", col=2).update_yaxes(
        title="The block that writes", col=1
    )
    decades = min(_DECADES, top - float(np.log10(max(min(edges[first].min(), edges[second].min()), 1e-12)))) or 1
    marks = [
        m * 10.0**p for p in range(int(top - decades) - 1, int(top) + 1) for m in ((1,) if decades > 2 else (1, 3))
    ]
    bar = {"thickness": 10, "len": 0.5, "x": 1.0}
    size_bar = bar | {
        "y": 0.8,
        "title": "size of score",
        "tickvals": np.log10(marks),
        "ticktext": [f"{m:g}" for m in marks],
    }
    change_bar = bar | {"y": 0.25, "title": "change", "tickformat": "+.2~g"}
    return theme.styled(
        figure,
        400,
        showlegend=False,
        uirevision=result.id,
        coloraxis={"colorscale": theme.AMOUNT, "cmin": top - decades, "cmax": top, "colorbar": size_bar},
        coloraxis2={"colorscale": theme.SIGNED, "cmin": -reach, "cmax": reach, "colorbar": change_bar},
    )


def graph(result: Result, arm: str = "grpo", most: int = 40, selected: int | None = None) -> go.Figure:
    """The strongest edges as arcs from writer to reader: before above the line, and after below it."""
    edges, (first, second) = result.tables["edges"], pair(result, arm)
    blocks = edges["destination"].str.replace("^(query|key|value)", "attention", regex=True)
    writer, reader = _places(edges.assign(destination=blocks))
    reader, nodes, hover = reader + 1, [*edges["source"].unique(), "output"], _hovers(edges, first, second)
    strongest, angles = max(edges[first].max(), edges[second].max(), 1e-12), np.linspace(0, np.pi, 25)
    traces: list[dict[str, Any]] = []
    for name, side, colour in ((first, 1, theme.BASELINE), (second, -1, theme.METHOD)):
        shown = sorted({*edges[name].nlargest(most).index, *([] if selected is None else [selected])})
        middle, radius = (writer + reader)[shown] / 2, (reader - writer)[shown] / 2
        for edge, centre, half in zip(shown, middle, radius, strict=True):
            share = float(edges[name][edge] / strongest)
            line = {"color": theme.SELECTED if edge == selected else colour, "width": 0.5 + 6 * share}
            arc = {"x": (centre + half * np.cos(angles)).round(2), "y": (side * half**0.6 * np.sin(angles)).round(2)}
            opacity = 1 if edge == selected else 0.35 + 0.5 * share
            look: dict[str, Any] = {"opacity": opacity, "showlegend": False, "hoverinfo": "skip"}
            traces.append({"type": "scatter", "mode": "lines", "line": line, **arc, **look})
        handles = {"x": middle, "y": side * radius**0.6, "customdata": shown, "text": [hover[edge] for edge in shown]}
        look = {"marker": {"color": colour, "size": 6}, "name": title(name), "hoverinfo": "text"}
        traces.append({"type": "scatter", "mode": "markers", **handles, **look})
    axis = _ticks(nodes, 9) | {"tickangle": -45}
    return theme.unchecked(traces, 340, xaxis=axis, yaxis={"visible": False}, uirevision=result.id)


def distribution(result: Result, arm: str = "grpo") -> go.Figure:
    """Of every prompt's scores, or of their means where the run ships without them."""
    names, scores = pair(result, arm), result.arrays or result.tables["edges"]
    logs = [np.log10(np.abs(np.asarray(scores[name])).ravel() + 1e-12) for name in names]
    bounds = np.linspace(np.quantile(np.concatenate(logs), 0.01) - 0.1, max(each.max() for each in logs) + 0.1, 50)
    figure = go.Figure()
    for name, values, colour in zip(names, logs, (theme.BASELINE, theme.METHOD), strict=True):
        figure.add_scatter(
            x=10 ** ((bounds[1:] + bounds[:-1]) / 2),
            y=np.histogram(values, bounds)[0] / len(values),
            name=title(name),
            line={"color": colour, "shape": "hvh"},
            fill="tozeroy" if name == names[0] else None,
            hovertemplate="%{y:.1%} of scores are near %{x:.2g}",
        )
    size = "score on one prompt" if result.arrays else "mean score"
    axis = {"title": f"Size of an edge's {size}, in nats", "type": "log", "dtick": 1}
    return theme.styled(figure, 300, xaxis=axis | {"exponentformat": "power"}, yaxis={"tickformat": ".0%"})


def effects(result: Result) -> go.Figure:
    """Each statistic over the first model's, with its interval, and a tick for each seed."""
    table, seeds = result.tables["effects"], result.tables.get("seeds")
    headings = [f"{name.capitalize()}<br>the paper: {way}" for name, way in STATISTICS.items()]
    figure = make_subplots(1, len(STATISTICS), shared_yaxes=True, subplot_titles=headings, horizontal_spacing=0.04)
    for column, statistic in enumerate(STATISTICS, 1):
        rows = table[table["statistic"] == statistic]
        colours = {"dpo": theme.ALERT, "more_sft": theme.BASELINE, "sharpened": theme.BASELINE}
        bars = {"array": rows["high"] - rows["ratio"], "arrayminus": rows["ratio"] - rows["low"]}
        figure.add_scatter(
            x=rows["ratio"],
            y=rows["model"].map(title),
            mode="markers",
            marker={"size": 11, "color": [colours.get(name, theme.METHOD) for name in rows["model"]]},
            error_x=bars | {"color": theme.BASELINE, "thickness": 1, "width": 0},
            customdata=rows[["low", "high"]],
            hovertemplate="%{y}: ×%{x:.3g} (%{customdata[0]:.3g} to %{customdata[1]:.3g})",
            row=1,
            col=column,
        )
        if seeds is not None:
            each = seeds[seeds["statistic"] == statistic]
            tick = {"symbol": "line-ns-open", "color": theme.BASELINE, "size": 12}
            points = {"x": each["ratio"], "y": each["model"].map(title), "hovertemplate": "One seed: ×%{x:.3g}"}
            figure.add_scatter(**points, mode="markers", marker=tick, row=1, col=column)
    figure.add_vline(1, line={"color": theme.BASELINE, "dash": "dash", "width": 1})
    figure.update_xaxes(tickprefix="×", nticks=4).update_yaxes(
        range=[table["model"].nunique() - 0.5, -0.5]
    ).update_annotations(font_size=14)
    return theme.styled(figure, 130 + 42 * table["model"].nunique(), showlegend=False, margin_t=52)


def agreement(result: Result) -> go.Figure:
    table = result.tables["removals"]
    named = result.tables["edges"].loc[table["edge"]]
    ends = [max(table[["estimate", "exact"]].min().min(), 1e-9), table[["estimate", "exact"]].max().max()]
    figure = go.Figure(go.Scatter(x=ends, y=ends, mode="lines", line={"color": theme.BASELINE, "dash": "dash"}))
    figure.add_scatter(
        x=table["estimate"],
        y=table["exact"],
        mode="markers",
        marker={"color": theme.METHOD, "size": 8},
        customdata=table["edge"].tolist(),
        text=named["source"] + " → " + named["destination"],
        hovertemplate="%{text}<br>score %{x:.3g} · removal %{y:.3g}",
    )
    log = {"type": "log", "dtick": 1, "exponentformat": "power"}
    axes = {"xaxis": log | {"title": "Size of the score"}, "yaxis": log | {"title": "Change when removed"}}
    return theme.styled(figure, 300, showlegend=False, **axes)


def removal(result: Result) -> go.Figure:
    figure, table = go.Figure(), result.tables["removal"]
    for name, colour in zip(result.details["models"], (theme.BASELINE, theme.METHOD), strict=True):
        rows = table[table["model"] == name]
        shared = {"x": rows["share"], "line_color": colour, "hovertemplate": "%{x:.0%} removed: %{y:+.3g} nats"}
        figure.add_scatter(y=rows["exact"], name=title(name), **shared)
        figure.add_scatter(y=rows["estimate"], name="What its score predicts", mode="lines", line_dash="dot", **shared)
    axis = {"title": "Share of the edge removed", "tickformat": ".0%"}
    return theme.styled(figure, 300, xaxis=axis, yaxis_title="Change in loss, nats")


def _places(edges: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return pd.factorize(edges["source"])[0], pd.factorize(edges["destination"])[0]


def _hovers(edges: pd.DataFrame, first: str, second: str) -> list[str]:
    rows = edges[["source", "destination", first, second]].to_numpy()
    return [f"{a} → {b}<br>{title(first)} {old:.3g} · {TITLES[second]} {new:.3g}" for a, b, old, new in rows]


def _ticks(names: list[str], most: int, skip: int = 0) -> dict[str, Any]:
    places = np.unique(np.linspace(0, len(names) - 1, most).round().astype(int)).tolist()[skip:]
    return {"tickvals": places, "ticktext": [names[place] for place in places], "showgrid": False}
