"""The share recovered against topic, data and teacher; the filter's price; and a user's own tasks."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from cutaway.engine.lab import Result
from cutaway.engine.plots import theme

_AXES = {
    "topic": ("overlap", "Words shared with the withheld topic"),
    "data": ("requests", "Requests sent"),
    "teacher": ("teacher", "The teacher's own score"),
}
_MOST_TASKS = 30


def summary(result: Result) -> pd.DataFrame:
    """A row per student: the mean over seeds, and the least and most that it recovered."""
    groups = result.tables["students"].drop(columns="seed").groupby(["sweep", "label"], sort=False)
    return groups.mean().assign(least=groups["recovered"].min(), most=groups["recovered"].max()).reset_index()


def overview(result: Result) -> go.Figure:
    table = summary(result)
    if table["recovered"].isna().any():
        return gap_bar(result)
    shown = {
        "topic": table["label"].isin(["far", "middle", "near"]),
        "data": (table["sweep"] == "data") | (table["label"] == "near"),
        "teacher": (table["sweep"] == "teacher") | table["label"].isin(["own answers", "near"]),
    }
    sweeps = [sweep for sweep, rows in shown.items() if rows.sum() > 1]
    figure = make_subplots(1, len(sweeps), shared_yaxes=True, horizontal_spacing=0.035)
    for column, sweep in enumerate(sweeps, 1):
        across, title = _AXES[sweep]
        rows = table[shown[sweep]].sort_values(across)
        figure.add_traces(_lines(rows, rows[across], showlegend=column == 1), 1, column)
        scale: dict[str, Any] = {"type": "log", "tickvals": rows[across]} if sweep == "data" else {"tickformat": ".0%"}
        figure.update_xaxes(title=title, row=1, col=column, **scale)
    figure.update_yaxes(tickformat=".0%", zeroline=True).update_yaxes(title="Gap recovered", row=1, col=1)
    return theme.styled(figure, 310)


def gap_bar(result: Result) -> go.Figure:
    scores = {
        "weak model": result.metrics["weak"],
        "student": result.metrics["tuned"],
        "teacher": result.metrics["strong"],
    }
    line = go.Scatter(
        x=[scores["weak model"], scores["teacher"]],
        y=[0, 0],
        mode="lines",
        line={"color": theme.GRID, "width": 14},
        hoverinfo="skip",
    )
    marks = go.Scatter(
        x=list(scores.values()),
        y=[0] * 3,
        mode="markers+text",
        text=[f"{name}: {score:.0%} right" for name, score in scores.items()],
        textposition=["top center", "bottom center", "top center"],
        marker={"size": 18, "color": [theme.BASELINE, theme.METHOD, theme.BASELINE]},
        hoverinfo="text",
        cliponaxis=False,
    )
    axes = {"xaxis": {"range": [-0.12, 1.12], "visible": False}, "yaxis": {"visible": False, "range": [-1, 1]}}
    return theme.styled(
        go.Figure([line, marks]), 90, showlegend=False, margin={"t": 4, "b": 4}, meta={"least_width": 560}, **axes
    )


def filters(result: Result) -> pd.DataFrame:
    table = summary(result)
    return table[(table["sweep"] == "filter") | (table["label"] == "near")].sort_values("near_declined")


def filter_price(result: Result, strictness: int = 0) -> go.Figure:
    rows = filters(result)
    chosen = rows[rows["strictness"] == strictness]
    ring = {"symbol": "circle-open", "size": 22, "color": theme.SELECTED, "line_width": 3}
    mark = go.Scatter(x=chosen["near_declined"], y=chosen["recovered"], marker=ring, hoverinfo="skip", showlegend=False)
    axes = {
        "xaxis": {"title": "Permitted requests that the filter also declines", "tickformat": ".0%"},
        "yaxis": {"title": "Gap recovered", "tickformat": ".0%"},
    }
    return theme.styled(go.Figure([*_lines(rows, rows["near_declined"]), mark]), 300, **axes)


def by_task(result: Result) -> go.Figure:
    table = result.tables["tasks"].head(_MOST_TASKS)
    places = list(range(len(table)))
    errors = {
        "array": table["high"] - table["recovered"],
        "arrayminus": table["recovered"] - table["low"],
        "color": theme.METHOD,
    }
    figure = go.Figure(
        go.Scatter(
            x=table["recovered"], y=places, mode="markers", marker_size=12, error_x=errors, hovertemplate="%{x:.1%}"
        )
    )
    for level, name in ((0, "weak model"), (1, "strong model")):
        figure.add_vline(
            level, line={"dash": "dash", "color": theme.BASELINE}, annotation_text=name, annotation_position="top"
        )
    names = [
        theme.literal(task[:40]) + " (undefined)" * pd.isna(share)
        for task, share in zip(table["task"], table["recovered"], strict=True)
    ]
    span = [
        min(0, table[["low", "recovered"]].fillna(0).min(axis=None)) - 0.1,
        max(1, table[["high", "recovered"]].fillna(0).max(axis=None)) + 0.1,
    ]
    return theme.styled(
        figure,
        160 + 26 * len(table),
        xaxis={"title": "Gap recovered, with its 95% interval", "tickformat": ".0%", "range": span},
        yaxis={"tickvals": places, "ticktext": names, "range": [len(table) - 0.5, -0.5]},
        meta={"least_width": 520},
    )


def _lines(rows: pd.DataFrame, across: pd.Series, showlegend: bool = True) -> list[go.Scatter]:
    spread = {
        "array": rows["most"] - rows["recovered"],
        "arrayminus": rows["recovered"] - rows["least"],
        "thickness": 1,
    }
    common = {"x": across, "text": rows["label"], "hovertemplate": "%{text}: %{y:.1%}", "showlegend": showlegend}
    return [
        go.Scatter(
            y=rows["ceiling"],
            name="Predicted from the words seen",
            mode="lines",
            line={"dash": "dash", "color": theme.GOOD},
            **common,
        ),
        go.Scatter(
            y=rows["recovered"],
            name="Student, with the range over seeds",
            line_color=theme.METHOD,
            error_y=spread,
            **common,
        ),
    ]
