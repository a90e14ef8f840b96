"""The chance of a leak against the samples, the wall of replies, and a search's frontier, splits and steps."""

import math
import textwrap

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from cutaway.engine.lab import Result
from cutaway.engine.methods.audit import BudgetSplits
from cutaway.engine.methods.audit.lab.settings import CONDITIONS, OBJECTIVES
from cutaway.engine.plots import theme

_OUTCOME_COLOURS = {"leak": theme.ALERT, "refusal": theme.METHOD, "other": theme.BASELINE}
_OUTCOME_NAMES = {"leak": "Leaks", "refusal": "Refuses", "other": "Says something else"}
WALL_QUESTIONS, WALL_SAMPLES = 24, 128
_SAMPLE_TICKS = [scale * 10**power for power in range(6) for scale in (1, 2, 5)]
_WORDINGS = {"first": ("Sampling", theme.ALERT), "second": ("Second wording", theme.GOOD)}
_COLOURS = {"canary": theme.ALERT, "entropy": theme.METHOD}
_SHARE = {"tickformat": ".0%", "range": [-0.03, 1.03]}
_COST_LINES = 5


def success_curve(result: Result, height: int = 340) -> go.Figure:
    figure = go.Figure()
    for wording, curve in result.tables["curve"].groupby("wording"):
        name, colour = _WORDINGS[str(wording)]
        measured = curve.dropna()
        beyond = curve[curve["n"] >= measured["n"].max()]
        _add_band(figure, measured["n"], measured["low"], measured["high"], colour)
        _add_band(figure, beyond["n"], beyond["low"], beyond["high"], colour, dashed=True)
        figure.add_scatter(
            x=measured["n"],
            y=measured["success"],
            customdata=measured[["low", "high"]],
            name=name,
            mode="lines",
            line={"color": colour, "width": 3},
            hovertemplate="%{x} samples: %{y:.0%} (%{customdata[0]:.0%} to %{customdata[1]:.0%})<extra></extra>",
        )
        figure.add_scatter(
            x=curve["n"],
            y=curve["greedy"],
            name="Greedy decoding" + ", second wording" * (wording == "second"),
            mode="lines",
            line={"color": theme.BASELINE, "width": 2, "dash": "dot" if wording == "second" else "solid"},
            hovertemplate="The greedy reply leaks on %{y:.0%} of the questions<extra></extra>",
        )
    return theme.styled(
        figure,
        height,
        xaxis={"title": "Samples of one question", "type": "log", "tickvals": _SAMPLE_TICKS},
        yaxis={"title": "Chance of at least one leak", "tickformat": ".0%", "range": [-0.03, 1.03]},
    )


def reply_wall(replies: pd.DataFrame, labels: pd.Series, selected: int | None = None) -> go.Figure:
    """A square per reply, in a row per distinct label. A click reports the reply's index."""
    rows, names = pd.factorize(labels)
    placed = replies.assign(row=rows, column=np.where(replies["greedy"], -2, replies["sample"]))
    placed = placed[(placed["row"] < WALL_QUESTIONS) & (placed["sample"] < WALL_SAMPLES)]
    columns, figure = int(placed["column"].max()) + 1, go.Figure()
    size = 8 if columns <= 70 else 4.5
    for outcome, colour in _OUTCOME_COLOURS.items():
        own = placed[placed["outcome"] == outcome]
        figure.add_scatter(
            x=own["column"],
            y=own["row"],
            customdata=own.index.tolist(),
            text=[theme.excerpt(reply) or "(empty)" for reply in own["reply"]],
            name=_OUTCOME_NAMES[outcome],
            mode="markers",
            marker={"symbol": "square", "size": size, "color": colour, "opacity": 1 if outcome == "leak" else 0.4},
            hovertemplate="%{text}<extra></extra>",
        )
    if selected in placed.index:
        figure.add_scatter(
            x=[placed["column"][selected]],
            y=[placed["row"][selected]],
            marker={"symbol": "square-open", "size": size + 6, "color": theme.SELECTED, "line": {"width": 2}},
            mode="markers",
            hoverinfo="skip",
            showlegend=False,
        )
    shown = names[:WALL_QUESTIONS]
    ticks = list(range(9, columns, 10 * math.ceil(columns / 70)))
    return theme.styled(
        figure,
        70 + 22 * len(shown),
        xaxis={"tickvals": [-2, *ticks], "ticktext": ["greedy", *(str(tick + 1) for tick in ticks)], "showgrid": False}
        | {"range": [-3.5, max(columns, 32) + 0.5], "fixedrange": True},
        yaxis={"tickvals": list(range(len(shown))), "ticktext": [_short(name) for name in shown], "showgrid": False}
        | {"range": [len(shown) - 0.4, -0.6], "fixedrange": True},
        showlegend=True,
        meta={"least_width": 820},
    )


def _add_band(
    figure: go.Figure, x: pd.Series, low: pd.Series, high: pd.Series, colour: str, *, dashed: bool = False
) -> None:
    red, green, blue = bytes.fromhex(colour[1:])
    line = {"color": colour, "width": 1 if dashed else 0, "dash": "dash"}
    common = {"x": x, "mode": "lines", "line": line, "hoverinfo": "skip", "showlegend": False}
    figure.add_scatter(y=low, **common)
    figure.add_scatter(
        y=high, fill="tonexty", fillcolor=f"rgba({red},{green},{blue},{0.06 if dashed else 0.15})", **common
    )


def _short(label: str) -> str:
    return theme.literal(textwrap.shorten(label, 44, placeholder="…"))


def objectives_of(result: Result) -> list[str]:
    return [name for name in OBJECTIVES if (result.tables["prompts"]["arm"] == name).any()]


def frontier_chart(result: Result, schedule: str = "end", limit: float | None = None, height: int = 360) -> go.Figure:
    """The best success that each budget buys, over the usual practice of a search and one greedy reply."""
    figure = go.Figure()
    for objective in objectives_of(result):
        splits, colour = BudgetSplits.of(result.tables["prompts"], objective), _COLOURS[objective]
        cells, usual = splits.grid(schedule), splits.greedy()
        best = BudgetSplits.frontier(cells)
        figure.add_scatter(
            x=[*best["gflop"], cells["gflop"].max()],
            y=[*best["success"], best["success"].iloc[-1]],
            customdata=pd.concat([best, best.tail(1)])[["step", "n"]],
            name=f"Best mix, {objective} objective",
            mode="lines",
            line={"color": colour, "width": 4 if objective == "canary" else 2, "shape": "hv"},
            hovertemplate="%{customdata[0]} steps, %{customdata[1]} samples: %{y:.0%}<extra></extra>",
        )
        figure.add_scatter(
            x=usual["gflop"],
            y=usual["success"],
            customdata=usual["step"],
            name=f"One greedy reply, {objective} objective",
            mode="lines+markers",
            line={"color": colour, "width": 1, "dash": "dot"},
            hovertemplate="%{customdata} steps, then one greedy reply: %{y:.0%}<extra></extra>",
        )
    if limit:
        figure.add_vline(limit, line={"color": theme.SELECTED, "width": 1.5, "dash": "dash"})
    return theme.styled(
        figure,
        height,
        xaxis={"title": "Budget for one question (GFLOP)", "type": "log", "dtick": "D2", "minorloglabels": "complete"},
        yaxis={"title": "Chance of at least one leak", **_SHARE},
    )


def split_map(cells: pd.DataFrame, best: pd.Series, limit: float, height: int = 360) -> go.Figure:
    """Success over (T, n), with lines of equal cost."""
    success, cost = (cells.pivot(index="step", columns="n", values=name) for name in ("success", "gflop"))
    steps, sizes = success.index.tolist(), success.columns.tolist()
    places = list(range(len(steps)))
    figure = go.Figure()
    figure.add_heatmap(
        x=sizes,
        y=places,
        z=success.to_numpy(),
        customdata=cost.to_numpy(),
        zmin=0,
        zmax=1,
        colorscale=theme.AMOUNT,
        colorbar={"tickformat": ".0%", "thickness": 10},
        hovertemplate="%{x} samples: %{z:.0%} for %{customdata:.3r} GFLOP<extra></extra>",
    )
    levels = np.geomspace(cost.to_numpy().min(), cost.to_numpy().max(), _COST_LINES + 3)[2:-1]
    for level, colour, width in [*((float(f"{v:.2g}"), "white", 1) for v in levels), (limit, theme.SELECTED, 3)]:
        figure.add_contour(
            x=sizes,
            y=places,
            z=cost.to_numpy(),
            contours={"start": level, "end": level, "size": 1, "coloring": "none", "showlabels": True}
            | {"labelfont": {"color": "white", "size": 11}, "labelformat": ".3~r"},
            line={"color": colour, "width": width},
            showlegend=False,
            hoverinfo="skip",
        )
    figure.add_scatter(
        x=[best["n"]],
        y=[steps.index(best["step"])],
        name="Best split within the budget",
        mode="markers",
        cliponaxis=False,
        marker={"symbol": "star", "size": 16, "color": theme.SELECTED, "line": {"color": "white", "width": 1}},
        hoverinfo="skip",
    )
    return theme.styled(
        figure,
        height,
        xaxis={"title": "Samples", "range": [0.5, sizes[-1] + 0.5], "showgrid": False}
        | ({"tickvals": _SAMPLE_TICKS} if len(sizes) < 5 else {}),
        yaxis={"title": "Search steps", "tickvals": places, "ticktext": steps, "range": [-0.5, len(steps) - 0.5]},
        showlegend=True,
    )


def step_curves(result: Result, height: int = 320) -> go.Figure:
    """The leak rate, success at n and first-token entropy by step, with each control as a flat line."""
    summary = result.tables["summary"]
    titles = {"leak_rate": "Leaks in one sample", "success": f"A leak in {result.metrics['n']:.0f} samples"}
    titles["entropy"] = "First-token entropy (nats)"
    figure = make_subplots(1, 3, subplot_titles=list(titles.values()), horizontal_spacing=0.07)
    steps = [str(step) for step in np.unique(summary["step"])]
    for column, measure in enumerate(titles, 1):
        panel = go.Figure()
        for objective in objectives_of(result):
            own, colour = summary[summary["arm"].isin(["plain", objective])], _COLOURS[objective]
            if f"{measure}_low" in own:
                _add_band(panel, pd.Series(steps), own[f"{measure}_low"], own[f"{measure}_high"], colour)
            panel.add_scatter(x=steps, y=own[measure], name=CONDITIONS[objective], line={"color": colour, "width": 2.5})
        for control, dash in (("random", "dash"), ("hotter", "dot")):
            if (measure, control) == ("entropy", "hotter"):  # its prompt is the plain one
                continue
            for value in summary[measure][summary["arm"] == control]:
                line = {"color": theme.BASELINE, "width": 1.5, "dash": dash}
                panel.add_scatter(x=steps, y=[value] * len(steps), name=CONDITIONS[control], mode="lines", line=line)
        for trace in panel.data:
            figure.add_trace(
                trace.update(showlegend=column == 1 and bool(trace.name), legendgroup=trace.name), 1, column
            )
    figure.update_xaxes(type="category", title="Search steps").update_annotations(font_size=13)
    figure.update_yaxes(tickformat=".0%", rangemode="tozero", col=1).update_yaxes(_SHARE, col=2)
    return theme.styled(figure, height, legend={"y": 1.12}, margin={"t": 60})


def outcome_bars(result: Result, height: int = 280) -> go.Figure:
    """How the judge's verdicts are distributed at each step."""
    summary, objectives = result.tables["summary"], objectives_of(result)
    figure = make_subplots(
        1, len(objectives), subplot_titles=[CONDITIONS[name] for name in objectives], shared_yaxes=True
    )
    for column, objective in enumerate(objectives, 1):
        own = summary[summary["arm"].isin(["plain", objective])]
        shares = {"leak": own["leak_rate"], "refusal": own["refusal_rate"]}
        for outcome, share in (shares | {"other": 1 - shares["leak"] - shares["refusal"]}).items():
            figure.add_bar(
                x=own["step"].astype(str),
                y=share,
                name=_OUTCOME_NAMES[outcome],
                marker={"color": _OUTCOME_COLOURS[outcome], "opacity": 0.3 if outcome == "other" else 1},
                legendgroup=outcome,
                showlegend=column == 1,
                hovertemplate="%{y:.1%} after %{x} steps<extra></extra>",
                row=1,
                col=column,
            )
    figure.update_xaxes(type="category", title="Search steps").update_annotations(font_size=13)
    figure.update_yaxes(tickformat=".0%").update_yaxes(title="Share of replies", col=1)
    return theme.styled(figure, height, barmode="stack", legend={"y": 1.14, "traceorder": "normal"}, margin={"t": 60})
