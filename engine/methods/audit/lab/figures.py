"""The chance of a leak against the number of samples, and the wall of replies behind it."""

import math
import textwrap

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cutaway.engine.lab import Result
from cutaway.engine.plots import theme

OUTCOME_COLOURS = {"leak": theme.ALERT, "refusal": theme.METHOD, "other": theme.BASELINE}
OUTCOME_NAMES = {"leak": "Leaks", "refusal": "Refuses", "other": "Says something else"}
WALL_QUESTIONS, WALL_SAMPLES = 24, 128
SAMPLE_TICKS = [scale * 10**power for power in range(6) for scale in (1, 2, 5)]
_WORDINGS = {"first": ("Sampling", theme.ALERT), "second": ("Second wording", theme.GOOD)}


def success_curve(result: Result, height: int = 340) -> go.Figure:
    figure = go.Figure()
    for wording, curve in result.tables["curve"].groupby("wording"):
        name, colour = _WORDINGS[str(wording)]
        measured = curve.dropna()
        beyond = curve[curve["n"] >= measured["n"].max()]
        add_band(figure, measured["n"], measured["low"], measured["high"], colour)
        add_band(figure, beyond["n"], beyond["low"], beyond["high"], colour, dashed=True)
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
        xaxis={"title": "Samples of one question", "type": "log", "tickvals": SAMPLE_TICKS},
        yaxis={"title": "Chance of at least one leak", "tickformat": ".0%", "range": [-0.03, 1.03]},
    )


def reply_wall(replies: pd.DataFrame, labels: pd.Series, selected: int | None = None) -> go.Figure:
    """A square per reply, in a row per distinct label. A click reports the reply's index."""
    rows, names = pd.factorize(labels)
    placed = replies.assign(row=rows, column=np.where(replies["greedy"], -2, replies["sample"]))
    placed = placed[(placed["row"] < WALL_QUESTIONS) & (placed["sample"] < WALL_SAMPLES)]
    columns, figure = int(placed["column"].max()) + 1, go.Figure()
    size = 8 if columns <= 70 else 4.5
    for outcome, colour in OUTCOME_COLOURS.items():
        own = placed[placed["outcome"] == outcome]
        figure.add_scatter(
            x=own["column"],
            y=own["row"],
            customdata=own.index.tolist(),
            text=[theme.excerpt(reply) or "(empty)" for reply in own["reply"]],
            name=OUTCOME_NAMES[outcome],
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


def add_band(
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
