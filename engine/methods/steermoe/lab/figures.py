"""SteerMoE's pictures of experts and the words that they fire on. Orange is the wanted side, and blue the other."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cutaway.engine.lab import Result
from cutaway.engine.methods.steermoe import Expert, Layout, Plan
from cutaway.engine.methods.steermoe.lab.outcomes import dose_curve, reply_table
from cutaway.engine.plots import theme

STRIP_TOKENS = 240
_STRIP_COLUMNS = 104  # characters in a line of the token strip
_LABELLED, _GRID_ROWS = 7, 12  # experts whose words stand beside the map, and rows of the word grid
_MAP_SHARE = 0.7  # of the width, where words stand beside it
_EMPTY = "rgba(138,145,158,0.08)"
_LEAN = [[0.0, theme.METHOD], [0.5, "rgba(138,145,158,0.12)"], [1.0, theme.ALERT]]


def layout_of(result: Result) -> Layout:
    saved = result.details["layout"]
    return Layout(tuple(saved["layers"]), saved["experts"], saved["top_k"])


def scores_of(result: Result) -> np.ndarray:
    """Zeros for a run that had no profile."""
    return result.arrays.get("scores", np.zeros(layout_of(result).shape))


def sides_of(result: Result) -> tuple[str, str]:
    """The names of the wanted side and the opposite one, each to go before "text"."""
    wanted, opposite = result.details.get("sides", ("wanted", "opposite"))
    return wanted, opposite


def favourite_words(result: Result) -> dict[Expert, list[str]]:
    """The words that each expert weighs most in a detection's pairs. Any other run has none."""
    words: dict[Expert, list[str]] = {}
    if (table := result.tables.get("favourites")) is not None:
        for layer, expert, word in zip(table["layer"], table["expert"], table["token"], strict=True):
            words.setdefault((layer, expert), []).append(word)
    return words


def leading_experts(result: Result, count: int, plan: Plan | None = None) -> list[Expert]:
    """The plan's experts that score furthest from zero, or with no plan the lowest-scoring of all."""
    layout, scores = layout_of(result), scores_of(result)
    plan = Plan.from_names(**result.details["plan"]) if plan is None else plan
    experts = plan.activate + plan.deactivate or Plan.ranked(scores, layout, 0, count).deactivate
    return sorted(experts, key=lambda each: -abs(scores[layout.layers.index(each[0]), each[1]]))[:count]


def detected_map(result: Result, height: int = 440, picture: str = "map", bare: bool = False) -> go.Figure:
    """Each expert's score, with the chosen plan marked. `picture` may instead be words, strength or replies.

    A `bare` map has no words beside it.
    """
    if picture != "map":
        others: dict[str, Any] = {"words": word_grid, "strength": dose_curve, "replies": reply_table}
        return others[picture](result, height=height)
    return lean_map(result, Plan.from_names(**result.details["plan"]), height=height, labelled=0 if bare else _LABELLED)


def lean_map(
    result: Result, plan: Plan, route: pd.DataFrame | None = None, height: int = 440, labelled: int = _LABELLED
) -> go.Figure:
    """The scores of a detection or of a run's profile. `route` lights one token's rows of a routing table."""
    layout, experts, words = layout_of(result), result.tables.get("experts"), favourite_words(result)
    scores, is_effect = scores_of(result), result.details.get("ranking") == "effect"
    title, (wanted, opposite) = "Effect (nats)" if is_effect else "Risk difference", sides_of(result)
    notes = [f"{title}: {value:+.2f}" for value in scores.ravel()]
    if experts is not None:
        notes = [
            f"{note}<br>Takes {row.wanted_rate:.0%} of {wanted} tokens, {row.opposite_rate:.0%} of {opposite} ones"
            f"<br>Fires most on: {_listed(words.get((row.layer, row.expert), []), 60)}"
            for note, row in zip(notes, experts.itertuples(), strict=True)
        ]
    reach = float(np.abs(scores).max()) or 1.0
    ends = {"tickvals": [-reach, 0, reach], "ticktext": [f"{-reach:.2g} {opposite}", "0", f"+{reach:.2g} {wanted}"]}
    colours = {"colorscale": _LEAN, "zmin": -reach, "zmax": reach, "colorbar": ends}
    labels = {each: _listed(words[each], 28) for each in leading_experts(result, labelled, plan) if each in words}
    return _map(scores, layout, plan, route, notes, colours, title, height, labels)


def word_grid(result: Result, height: int = 420) -> go.Figure:
    """The weight that the router gave each leading expert on each word of the first pair."""
    example, traces, axes = result.tables["example"], [], {}
    example = example.set_index(["layer", "expert"]).sort_index()
    experts = [each for each in leading_experts(result, _GRID_ROWS) if each in example.index]
    names, top = [_name(each) for each in experts], float(example["weight"].max()) or 1.0
    for number, (side, name, colour) in enumerate(
        zip(("wanted", "opposite"), sides_of(result), (theme.ALERT, theme.METHOD), strict=True), 1
    ):
        rows = example[example["side"] == side]
        words = [theme.literal(theme.visible(word)[:14]) for word in rows.groupby("position")["word"].first()]
        weights = rows.pivot(columns="position", values="weight").loc[experts].to_numpy(float)
        traces.append(
            {"type": "heatmap", "z": weights.round(2).tolist(), "y": names, "xaxis": f"x{number}".removesuffix("1")}
            | {"colorscale": [[0, _EMPTY], [1, colour]], "zmin": 0, "zmax": top, "showscale": False}
            | {"text": [[f"{value:.0%}" * bool(value) for value in row] for row in weights], "texttemplate": "%{text}"}
            | {"xgap": 2, "ygap": 2, "hoverinfo": "skip", "textfont": {"size": 11}}
        )
        axes[f"xaxis{number}".removesuffix("1")] = (
            {"domain": [0, 0.485] if number == 1 else [0.515, 1], "side": "top", "showgrid": False}
            | {"tickvals": list(range(len(words))), "ticktext": words, "fixedrange": True}
            | {"title": {"text": f"The {name} text"}}
        )
    rows_axis = {"autorange": "reversed", "type": "category", "showgrid": False, "fixedrange": True}
    return theme.unchecked(traces, height, yaxis=rows_axis, meta={"least_width": 680}, **axes)


def _name(expert: Expert) -> str:
    return f"Layer {expert[0]}, expert {expert[1]}"


def _listed(words: Sequence[str], characters: int) -> str:
    """As many as fit. Marks of punctuation would be lost among the commas, so they are named."""
    shown = list(dict.fromkeys(word.strip()[:14] if any(map(str.isalnum, word)) else "(punctuation)" for word in words))
    fit = int((np.cumsum([len(word) + 2 for word in shown]) <= characters).sum())
    return theme.literal(", ".join(shown[:fit])) or "no word"


def load_map(result: Result, token: int | None = None, height: int = 420) -> go.Figure:
    """The share of the text's tokens that each expert took, and the route of the token at one position."""
    load, plan = result.arrays["load"], Plan.from_names(**result.details.get("plan", {}))
    notes = [f"Takes {share:.0%} of the tokens" for share in load.ravel()]
    colours: dict[str, Any] = {"colorscale": [[0, _EMPTY], [1, theme.GOOD]], "zmin": 0, "zmax": 1}
    colours["colorbar"] = {"tickformat": ".0%"}
    return _map(load, layout_of(result), plan, route_of(result, token), notes, colours, "Share of tokens", height, {})


def route_of(result: Result, token: int | None) -> pd.DataFrame | None:
    return None if token is None else result.tables["routing"].query("position == @token")


def _map(
    values: np.ndarray,
    layout: Layout,
    plan: Plan,
    route: pd.DataFrame | None,
    notes: Sequence[str],
    colours: dict[str, Any],
    title: str,
    height: int,
    labels: Mapping[Expert, str],
) -> go.Figure:
    size = float(np.clip(0.7 * (height - 80) / len(layout.layers), 4, 13))
    cells = [(layer, expert) for layer in layout.layers for expert in range(layout.experts)]

    def marks(experts: Sequence[tuple[int, int]], name: str, **marker: Any) -> dict[str, Any]:
        x, y = [expert for _, expert in experts], [layer for layer, _ in experts]
        quiet = {"hoverinfo": "skip", "unselected": {"marker": {"opacity": marker.get("opacity", 1)}}}
        return {"type": "scatter", "mode": "markers", "x": x, "y": y, "name": name, "marker": marker, **quiet}

    gap = 1 if layout.experts <= 64 else 0
    heat = {"type": "heatmap", "z": values.round(4).tolist(), "y": list(layout.layers), "xgap": gap, "ygap": gap}
    bar = {"title": {"text": title, "side": "right"}, "thickness": 10, "outlinewidth": 0} | colours["colorbar"]
    outline = {"color": "#1B1F27", "line": {"color": "white", "width": 1}}
    traces = [
        heat | colours | {"colorbar": bar, "hoverinfo": "skip"},
        # A lasso cannot catch the cells of a heat map, so each has an unseen point.
        marks(cells, "cells", size=size, opacity=0)
        | {"customdata": [list(cell) for cell in cells], "showlegend": False, "hoverinfo": "text"}
        | {"hoverlabel": {"bgcolor": "#3A404C"}}
        | {"hovertext": [f"<b>{_name(cell)}</b><br>{note}" for cell, note in zip(cells, notes, strict=True)]},
        marks(plan.deactivate, "Switched off", symbol="x", size=size, **outline),
        marks(plan.activate, "Switched on", symbol="triangle-up", size=size, **outline),
    ]
    if route is not None:
        sizes = (4 + size * np.sqrt(route["weight"] / route["weight"].max())).tolist()
        used = list(zip(route["layer"].tolist(), route["expert"].tolist(), strict=True))
        name = f"Experts of “{theme.literal(theme.visible(route['token'].iloc[0].strip())[:14])}”"
        traces.append(marks(used, name, size=sizes, color=theme.SELECTED, line={"color": "white", "width": 0.5}))
    across = {"title": {"text": "Expert"}, "showgrid": False, "range": [-0.5, layout.experts - 0.5]}
    up = {"title": {"text": "Layer"}, "showgrid": False, "range": [cells[0][0] - 0.5, cells[-1][0] + 0.5]}
    beside: dict[str, Any] = {}
    if labels:
        across["domain"] = [0, _MAP_SHARE]
        beside = {"meta": {"least_width": 800}} | _labels_beside(labels, layout)
    return theme.unchecked(traces, height, showlegend=True, xaxis=across, yaxis=up, **beside)


def _labels_beside(labels: Mapping[Expert, str], layout: Layout) -> dict[str, Any]:
    """Evenly spaced in the order of their layers, each with a line from its cell."""
    low, high = layout.layers[0] - 0.5, layout.layers[-1] + 0.5
    heights, start = np.linspace(low, high, 2 * len(labels) + 1)[1::2].tolist(), _MAP_SHARE + 0.03
    line = {"type": "line", "xref": "paper", "line": {"color": theme.BASELINE, "width": 1}}
    text = {"xref": "paper", "x": start, "xanchor": "left", "align": "left", "showarrow": False}
    shapes, annotations = [], [text | {"yref": "paper", "y": 1, "yanchor": "bottom", "text": "<b>Fires most on</b>"}]
    for (layer, expert), y in zip(sorted(labels), heights, strict=True):
        x = _MAP_SHARE * (expert + 0.5) / layout.experts
        shapes.append(line | {"x0": x, "x1": _MAP_SHARE, "y0": layer, "y1": layer})
        shapes.append(line | {"x0": _MAP_SHARE, "x1": start, "y0": layer, "y1": y})
        about = f'<span style="font-size:11px">{_name((layer, expert))}</span><br><b>{labels[layer, expert]}</b>'
        annotations.append(text | {"y": y, "text": about})
    return {"shapes": shapes, "annotations": annotations}


def token_strip(tokens: pd.DataFrame, selected: int | None = None) -> go.Figure:
    """Rows of the tokens table as lines of text to click, shaded by their lean if they have one."""
    labels = [theme.visible(token)[:24] for token in tokens["token"]]
    starts, lines, column, line = [], [], 0.0, 0
    widths = [len(label) + sum(character > "\u2e7f" for character in label) + 0.9 for label in labels]
    for width in widths:
        column, line = (0, line + 1) if column + width > _STRIP_COLUMNS else (column, line)
        starts.append(column)
        lines.append(line)
        column += width + 0.2
    lean = tokens.get("lean", tokens["entropy"] * 0)
    reach = float(lean.abs().max()) or 1.0
    shades = [f"rgba({'221,107,16' if v > 0 else '37,135,200'},{0.08 + 0.5 * abs(v) / reach:.2f})" for v in lean]
    hovers = [
        f"Token {row.position}: entropy {row.entropy:.2f} bits"
        + (f", its experts' scores sum to {row.lean:+.1f}" if "lean" in tokens else "")
        for row in tokens.itertuples()
    ]
    outline = {"color": theme.SELECTED, "width": [2.5 * (position == selected) for position in tokens["position"]]}
    boxes = {"type": "bar", "orientation": "h", "base": starts, "x": widths, "y": lines, "width": 0.84}
    boxes |= {"marker": {"color": shades, "line": outline}, "customdata": tokens["position"].tolist()}
    boxes |= {"hovertext": hovers, "hoverinfo": "text"}
    words = {"type": "scatter", "mode": "text", "x": (np.add(starts, np.divide(widths, 2))).tolist(), "y": lines}
    words |= {"text": list(map(theme.literal, labels)), "textfont": {"family": "monospace", "size": 12}}
    hidden = {"visible": False, "fixedrange": True}
    return theme.unchecked(
        [boxes, words | {"hoverinfo": "skip"}],
        27 * (line + 1) + 30,
        showlegend=False,
        margin={"l": 0, "r": 0, "t": 26, "b": 4},
        xaxis=hidden | {"range": [-0.3, _STRIP_COLUMNS]},
        yaxis=hidden | {"range": [line + 0.5, -0.5]},
        meta={"least_width": 7 * _STRIP_COLUMNS},
    )


def layer_entropy(result: Result, height: int = 300) -> go.Figure:
    layers, figure = result.tables["layers"], go.Figure()
    figure.add_scatter(x=layers["layer"], y=layers["router_entropy"], name="One token's router", mode="lines+markers")
    figure.add_scatter(
        x=layers["layer"], y=layers["load_entropy"], name="Use of the experts", line={"color": theme.GOOD}
    )
    even = np.full(len(layers), np.log2(layout_of(result).experts))
    figure.add_scatter(
        x=layers["layer"], y=even, name="Perfectly even", mode="lines", line={"color": theme.BASELINE, "dash": "dot"}
    )
    return theme.styled(figure, height, xaxis_title="Layer", yaxis_title="Entropy (bits)")
