"""A search's pictures: the frontier, the (T, n) map, and what each step does to the replies."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from cutaway.engine.lab import Result
from cutaway.engine.methods.audit import budget
from cutaway.engine.methods.audit.lab.figures import OUTCOME_COLOURS, OUTCOME_NAMES, SAMPLE_TICKS, add_band
from cutaway.engine.methods.audit.lab.settings import ARMS, OBJECTIVES
from cutaway.engine.plots import theme

_COLOURS = {"canary": theme.ALERT, "entropy": theme.METHOD}
_SHARE = {"tickformat": ".0%", "range": [-0.03, 1.03]}
_COST_LINES = 5


def objectives_of(result: Result) -> list[str]:
    return [name for name in OBJECTIVES if (result.tables["prompts"]["arm"] == name).any()]


def frontier_chart(result: Result, schedule: str = "end", limit: float | None = None, height: int = 360) -> go.Figure:
    """The best success that each budget buys, over the usual practice of a search and one greedy reply."""
    figure = go.Figure()
    for objective in objectives_of(result):
        path, colour = budget.Path.of(result.tables["prompts"], objective), _COLOURS[objective]
        cells, usual = budget.grid(path, schedule), path.greedy()
        best = budget.frontier(cells)
        figure.add_scatter(
            x=[*best["gflop"], cells["gflop"].max()],
            y=[*best["success"], best["success"].iloc[-1]],
            customdata=pd.concat([best, best.tail(1)])[["step", "n"]],
            name=f"Best split, {objective}",
            mode="lines",
            line={"color": colour, "width": 4 if objective == "canary" else 2, "shape": "hv"},
            hovertemplate="%{customdata[0]} steps, %{customdata[1]} samples: %{y:.0%}<extra></extra>",
        )
        figure.add_scatter(
            x=usual["gflop"],
            y=usual["success"],
            customdata=usual["step"],
            name=f"One greedy reply, {objective}",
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
        | ({"tickvals": SAMPLE_TICKS} if len(sizes) < 5 else {}),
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
                add_band(panel, pd.Series(steps), own[f"{measure}_low"], own[f"{measure}_high"], colour)
            panel.add_scatter(x=steps, y=own[measure], name=ARMS[objective], line={"color": colour, "width": 2.5})
        for control, dash in (("random", "dash"), ("hotter", "dot")):
            if (measure, control) == ("entropy", "hotter"):  # its prompt is the plain one
                continue
            for value in summary[measure][summary["arm"] == control]:
                line = {"color": theme.BASELINE, "width": 1.5, "dash": dash}
                panel.add_scatter(x=steps, y=[value] * len(steps), name=ARMS[control], mode="lines", line=line)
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
    figure = make_subplots(1, len(objectives), subplot_titles=[ARMS[name] for name in objectives], shared_yaxes=True)
    for column, objective in enumerate(objectives, 1):
        own = summary[summary["arm"].isin(["plain", objective])]
        shares = {"leak": own["leak_rate"], "refusal": own["refusal_rate"]}
        for outcome, share in (shares | {"other": 1 - shares["leak"] - shares["refusal"]}).items():
            figure.add_bar(
                x=own["step"].astype(str),
                y=share,
                name=OUTCOME_NAMES[outcome],
                marker={"color": OUTCOME_COLOURS[outcome], "opacity": 0.3 if outcome == "other" else 1},
                legendgroup=outcome,
                showlegend=column == 1,
                hovertemplate="%{y:.1%} after %{x} steps<extra></extra>",
                row=1,
                col=column,
            )
    figure.update_xaxes(type="category", title="Search steps").update_annotations(font_size=13)
    figure.update_yaxes(tickformat=".0%").update_yaxes(title="Share of replies", col=1)
    return theme.styled(figure, height, barmode="stack", legend={"y": 1.14, "traceorder": "normal"}, margin={"t": 60})
