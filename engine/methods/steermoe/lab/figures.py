"""SteerMoE's pictures. Orange leans toward the wanted side and blue toward the opposite one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cutaway.engine.lab import Result
from cutaway.engine.methods.steermoe import Layout, Plan
from cutaway.engine.plots import theme

STRIP_TOKENS = 240
_STRIP_COLUMNS = 104  # characters in a line of the token strip
_LEAN = [[0.0, theme.METHOD], [0.5, "rgba(138,145,158,0.12)"], [1.0, theme.ALERT]]


def layout_of(result: Result) -> Layout:
    saved = result.details["layout"]
    return Layout(tuple(saved["layers"]), saved["experts"], saved["top_k"])


def scores_of(result: Result) -> np.ndarray:
    """Zeros for a run that had no profile."""
    return result.arrays.get("scores", np.zeros(layout_of(result).shape))


def detected_map(result: Result, height: int = 420) -> go.Figure:
    """Each expert's score, with the chosen plan marked."""
    plan = Plan.from_names(**result.details["plan"])
    return lean_map(result, plan, height=height)


def lean_map(result: Result, plan: Plan, route: pd.DataFrame | None = None, height: int = 420) -> go.Figure:
    """The scores of a detection or of a run's profile. `route` lights one token's rows of a routing table."""
    layout, experts = layout_of(result), result.tables.get("experts")
    scores, is_effect = scores_of(result), result.details.get("ranking") == "effect"
    notes = [f"score {value:+.2f}" for value in scores.ravel()]
    if experts is not None and experts["low"].notna().all():
        notes = [
            (f"effect {row.effect:+.3f}<br>" if is_effect else "")
            + f"risk difference {row.risk_difference:+.2f} ({row.low:+.2f} to {row.high:+.2f})<br>"
            f"takes {row.wanted_rate:.0%} of wanted tokens, {row.opposite_rate:.0%} of opposite ones"
            for row in experts.itertuples()
        ]
    reach = float(np.abs(scores).max()) or 1.0
    colours = {"colorscale": _LEAN, "zmin": -reach, "zmax": reach}
    title = "Effect on the margin" if is_effect else "Risk difference"
    return _map(scores, layout, plan, route, notes, colours, title, height)


def load_map(result: Result, token: int | None = None, height: int = 420) -> go.Figure:
    """The share of the text's tokens that each expert took, and the route of the token at one position."""
    load, plan = result.arrays["load"], Plan.from_names(**result.details.get("plan", {}))
    notes = [f"takes {share:.0%} of the tokens" for share in load.ravel()]
    colours = {"colorscale": [[0, "rgba(138,145,158,0.08)"], [1, theme.GOOD]], "zmin": 0, "zmax": 1}
    return _map(load, layout_of(result), plan, route_of(result, token), notes, colours, "Load", height)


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
) -> go.Figure:
    size = float(np.clip(0.7 * (height - 80) / len(layout.layers), 4, 13))
    cells = [(layer, expert) for layer in layout.layers for expert in range(layout.experts)]

    def marks(experts: Sequence[tuple[int, int]], name: str, **marker: Any) -> dict[str, Any]:
        x, y = [expert for _, expert in experts], [layer for layer, _ in experts]
        quiet = {"hoverinfo": "skip", "unselected": {"marker": {"opacity": marker.get("opacity", 1)}}}
        return {"type": "scatter", "mode": "markers", "x": x, "y": y, "name": name, "marker": marker, **quiet}

    gap = 1 if layout.experts <= 64 else 0
    heat = {"type": "heatmap", "z": values.round(4).tolist(), "y": list(layout.layers), "xgap": gap, "ygap": gap}
    bar = {"title": {"text": title, "side": "right"}, "thickness": 10, "outlinewidth": 0}
    outline = {"color": "#1B1F27", "line": {"color": "white", "width": 1}}
    traces = [
        heat | colours | {"colorbar": bar, "hoverinfo": "skip"},
        # A lasso cannot catch the cells of a heat map, so each has an unseen point.
        marks(cells, "cells", size=size, opacity=0)
        | {"customdata": [list(cell) for cell in cells], "showlegend": False, "hoverinfo": "text"}
        | {"hoverlabel": {"bgcolor": "#3A404C"}}
        | {"hovertext": [f"<b>Expert {a}:{b}</b><br>{note}" for (a, b), note in zip(cells, notes, strict=True)]},
        marks(plan.deactivate, "Switched off", symbol="x", size=size, **outline),
        marks(plan.activate, "Switched on", symbol="triangle-up", size=size, **outline),
    ]
    if route is not None:
        sizes = (4 + size * np.sqrt(route["weight"] / route["weight"].max())).tolist()
        used = list(zip(route["layer"].tolist(), route["expert"].tolist(), strict=True))
        name = f"Route of “{theme.literal(theme.visible(route['token'].iloc[0]))}”, by weight"
        traces.append(marks(used, name, size=sizes, color=theme.SELECTED, line={"color": "white", "width": 0.5}))
    return theme.unchecked(
        traces,
        height,
        showlegend=True,
        xaxis={"title": {"text": "Expert"}, "showgrid": False, "range": [-0.5, layout.experts - 0.5]},
        yaxis={"title": {"text": "Layer"}, "showgrid": False, "range": [cells[0][0] - 0.5, cells[-1][0] + 0.5]},
    )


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
        + (f", lean {row.lean:+.1f}" if "lean" in tokens else "")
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


def dose_curve(result: Result, off: int | None = None, height: int = 330) -> go.Figure:
    """Gain in margin above, and the cost in fluency below, against the number of experts off."""
    doses = result.tables["doses"]
    ladder, mixed, chosen = doses[doses["on"] == 0], doses[doses["on"] > 0], doses[doses["chosen"]]
    figure = go.Figure()
    if ladder["random_most"].notna().all():
        edge = [*ladder["random_most"], *ladder["random_least"][::-1]]
        around = [*ladder["off"], *ladder["off"][::-1]]
        band = {"fill": "toself", "fillcolor": "rgba(138,145,158,0.35)", "line": {"color": theme.BASELINE, "width": 1}}
        figure.add_scatter(x=around, y=edge, mode="lines", name="Random plans", hoverinfo="skip", **band)
    for column, axis in (("gain", "y"), ("loss_increase", "y2")):
        shared = {"yaxis": axis, "showlegend": axis == "y", "hovertemplate": "%{text}: %{y:+.2f} nats"}
        for rows, name, mode, marker in (
            (ladder, "Ranked", "lines+markers", {"color": theme.METHOD}),
            (mixed, "With some on", "markers", {"color": theme.ALERT, "symbol": "triangle-up", "size": 9}),
            (chosen, "Chosen", "markers", {"color": theme.SELECTED, "symbol": "circle-open", "size": 16}),
        ):
            text = [f"{row.on} on, {row.off} off" for row in rows.itertuples()]
            error = _error_bars(rows) if column == "gain" and rows is ladder else None
            figure.add_scatter(
                x=rows["off"], y=rows[column], name=name, mode=mode, marker=marker, text=text, error_y=error, **shared
            )
    dotted = {"type": "line", "line": {"dash": "dot", "width": 1, "color": theme.BASELINE}}
    budget = result.details["most_loss"]
    shapes = [dotted | {"xref": "paper", "x0": 0, "x1": 1, "yref": "y2", "y0": budget, "y1": budget}]
    if off is not None:
        shapes.append(dotted | {"x0": off, "x1": off, "yref": "paper", "y0": 0, "y1": 1})
    return theme.styled(
        figure,
        height,
        shapes=shapes,
        xaxis={"title": "Experts off", "anchor": "y2"},
        yaxis={"title": "Margin gain", "domain": [0.42, 1]},
        yaxis2={"title": "Loss rise", "domain": [0, 0.34]},
    )


def layer_entropy(result: Result, height: int = 300) -> go.Figure:
    layers, figure = result.tables["layers"], go.Figure()
    figure.add_scatter(x=layers["layer"], y=layers["router_entropy"], name="A token's router", mode="lines+markers")
    figure.add_scatter(x=layers["layer"], y=layers["load_entropy"], name="The load", line={"color": theme.GOOD})
    even = np.full(len(layers), np.log2(layout_of(result).experts))
    figure.add_scatter(
        x=layers["layer"], y=even, name="All alike", mode="lines", line={"color": theme.BASELINE, "dash": "dot"}
    )
    return theme.styled(figure, height, xaxis_title="Layer", yaxis_title="Entropy (bits)")


def plan_comparison(result: Result, height: int = 300) -> go.Figure:
    """Each plan's gain in margin over no steering, with its 95% interval over rows."""
    plans = result.tables["plans"].iloc[1:]
    colours = [{"steered": theme.METHOD, "reversed": theme.ALERT}.get(name, theme.BASELINE) for name in plans["plan"]]
    bars = go.Bar(
        x=plans["plan"].str.capitalize(),
        y=plans["gain"],
        marker_color=colours,
        error_y=_error_bars(plans) | {"color": theme.BASELINE},
        hovertemplate="%{x}: %{y:+.2f} nats",
    )
    return theme.styled(go.Figure(bars), height, yaxis={"title": "Margin gain (nats)", "zeroline": True})


def margin_scatter(result: Result, height: int = 360) -> go.Figure:
    """A point per row. Steering helped those above the diagonal."""
    answers = result.tables["answers"]
    asked = next(answers[name] for name in ("question", "prompt", "wanted") if name in answers)
    x, y = answers["baseline_margin"], answers["steered_margin"]
    ends = [min(x.min(), y.min()), max(x.max(), y.max())]
    diagonal = go.Scatter(x=ends, y=ends, mode="lines", line={"color": theme.BASELINE, "dash": "dot"}, hoverinfo="skip")
    points = go.Scatter(
        x=x, y=y, mode="markers", marker_color=theme.METHOD, hovertext=asked.map(theme.excerpt), hoverinfo="text"
    )
    axes = {"xaxis_title": "Baseline margin (nats)", "yaxis_title": "Steered margin (nats)"}
    return theme.styled(go.Figure([diagonal, points]), height, showlegend=False, **axes)


def _error_bars(rows: pd.DataFrame) -> dict[str, Any]:
    return {"array": (rows["gain_high"] - rows["gain"]).fillna(0).tolist(), "thickness": 1.2, "width": 3}
