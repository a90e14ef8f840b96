"""Spectrum Tuning's pictures."""

import math
from typing import Any

import pandas as pd
from plotly.graph_objects import Figure

from cutaway.engine.lab import Result
from cutaway.engine.plots import theme

ROLES = {
    "base": ("Base", theme.BASELINE),
    "instruct": ("Instruct", theme.ALERT),
    "tuned": ("Spectrum-tuned", theme.METHOD),
    "chosen": ("Model", theme.METHOD),
    "ideal": ("Best possible", theme.GOOD),
}
KINDS = {"new": theme.GOOD, "repeated": "#B4B9C2", "invalid": "#D1495B"}
_GRID_COLUMNS = 10


def histogram(result: Result, task: int = 0, examples: int = 0, described: bool = True) -> Figure:
    """The target's outline over each model's shares of the listed options."""
    table = result.tables["histograms"]
    table = table[(table["task"] == task) & (table["examples"] == examples) & (table["described"] == described)]
    if table.empty:
        raise ValueError(f"This run holds no histogram of task {task} after {examples} examples.")
    target = table.drop_duplicates("option")
    places, labels = list(range(len(target))), [theme.excerpt(option, 24) for option in target["option"]]
    traces = []
    for role, part in table.groupby("model", sort=False):
        name, colour = ROLES[str(role)]
        look: dict[str, Any] = {"type": "bar", "marker": {"color": colour}}
        if role == "ideal":
            look = {"type": "scatter", "mode": "markers", "marker": {"color": colour, "size": 12, "symbol": "diamond"}}
        traces.append({**look, "name": name, **_shares(places, part["share"], labels, name)})
    outline = {"color": "rgba(0,0,0,0)", "line": {"color": theme.SELECTED, "width": 2.5}}
    look = {"type": "bar", "name": "True share", "marker": outline, "xaxis": "x2", "width": 0.86}
    traces.append(look | _shares(places, target["target"], labels, "Target"))
    span = [-0.5, len(places) - 0.5]
    return theme.unchecked(
        traces,
        340,
        xaxis={"tickvals": places, "ticktext": labels, "range": span, "showgrid": False, "fixedrange": True},
        xaxis2={"overlaying": "x", "range": span, "visible": False, "fixedrange": True},
        yaxis={"title": {"text": "Share among these options"}, "tickformat": ".0%", "rangemode": "tozero"},
        bargap=0.24,
    )


def sample_grid(result: Result, role: str, task: int = 0) -> Figure:
    """A square for each sample, in the order drawn."""
    samples = result.tables["samples"].query("model == @role and task == @task").reset_index()
    columns = max(_GRID_COLUMNS, math.ceil(math.sqrt(len(samples))))
    traces = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": kind,
            "x": (part.index % columns).tolist(),
            "y": (part.index // columns).tolist(),
            "marker": {"color": colour, "symbol": "square", "size": 170 / columns},
            "hovertext": [theme.excerpt(text, 60) or "(nothing)" for text in part["output"]],
            "hoverinfo": "text",
        }
        for kind, colour in KINDS.items()
        for part in [samples[samples["kind"] == kind]]
    ]
    hidden = {"visible": False, "fixedrange": True, "constrain": "domain"}
    return theme.unchecked(
        traces,
        244,
        xaxis=hidden | {"range": [-0.6, columns - 0.4], "constraintoward": "left"},
        yaxis=hidden | {"range": [columns - 0.4, -0.6], "scaleanchor": "x"},
        showlegend=True,
    )


def steerability(result: Result, described: bool = False) -> Figure:
    table = result.tables["steering"].query("described == @described")
    hover = "after %{x}: %{y:.2f} nats, accuracy %{customdata:.0%}"
    return theme.unchecked(
        [_line(role, part, "earlier", "loss", "accuracy", hover) for role, part in table.groupby("model")],
        320,
        xaxis={"title": {"text": "Earlier outputs in the context"}, "dtick": 1},
        yaxis={"title": {"text": "Loss on the next output, in nats"}, "rangemode": "tozero"},
        showlegend=True,
    )


def sweep(result: Result) -> Figure:
    """Validity against distinct valid outputs, as the temperature rises. The large mark is temperature 1."""
    traces = []
    for role, part in result.tables["temperatures"].groupby("model"):
        hover = "temperature %{customdata}: %{y:.0%} valid, %{x:.1f} distinct"
        trace = _line(role, part, "expected_yield", "valid_mass", "temperature", hover)
        traces.append(trace | {"marker": {"size": [14 if each == 1 else 6 for each in part["temperature"]]}})
    return theme.unchecked(
        traces,
        320,
        xaxis={
            "title": {"text": f"Distinct valid outputs in {result.settings['samples']} draws"},
            "rangemode": "tozero",
            "exponentformat": "none",
        },
        yaxis={"title": {"text": "Valid share"}, "tickformat": ".0%", "range": [-0.04, 1.06]},
        showlegend=True,
    )


def _shares(places: list[int], shares: pd.Series, labels: list[str], name: str) -> dict[str, Any]:
    return {
        "x": places,
        "y": shares.tolist(),
        "customdata": labels,
        "hovertemplate": name + ", %{customdata}: %{y:.1%}",
    }


def _line(role: Any, part: pd.DataFrame, x: str, y: str, more: str, hover: str) -> dict[str, Any]:
    name, colour = ROLES[role]
    return {
        "type": "scatter",
        "mode": "lines+markers",
        "name": name,
        "x": part[x].tolist(),
        "y": part[y].tolist(),
        "customdata": part[more].tolist(),
        "line": {"color": colour, "dash": "dot" if role == "ideal" else "solid"},
        "hovertemplate": f"{name}, {hover}",
    }
