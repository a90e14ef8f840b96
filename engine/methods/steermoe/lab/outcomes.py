"""SteerMoE's pictures of what a plan did: the behaviour, the damage and the replies."""

import textwrap
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from cutaway.engine.lab import Result
from cutaway.engine.plots import theme

_PLAN_NAMES = {"baseline": "Unsteered", "steered": "Steered", "reversed": "Reversed"}
_LINE_CHARACTERS = 36


def plan_name(name: str) -> str:
    return _PLAN_NAMES.get(name, name.capitalize())


def with_marks(replies: pd.DataFrame) -> pd.Series:
    """Each reply, with an ellipsis if it was stopped at the limit."""
    finished = replies.get("finished", pd.Series(True, replies.index))
    return replies["reply"].where(finished, replies["reply"] + " …")


def before_and_after(result: Result, table: str = "replies") -> pd.DataFrame:
    """Each prompt with its two replies: under an evaluation's plan, or the plan that a detection chose or came nearest.

    `table` is replies or known. Where replies were judged, the columns `before` and `after` hold the verdicts.
    """
    rows = result.tables[table].rename(columns={"question": "prompt", "correct": "shown", "strength": "plan"})
    names: list[Any] = ["baseline", "steered"]
    if "doses" in result.tables:
        names = [0.0, result.tables["doses"]["strength"][result.details["closest"]]]
    before, after = (rows[rows["plan"] == name].reset_index(drop=True) for name in names)
    both = pd.DataFrame({"prompt": before["prompt"], "unsteered": with_marks(before), "steered": with_marks(after)})
    return both.assign(before=before["shown"], after=after["shown"]) if "shown" in rows else both


def reply_table(result: Result, rows: int = 6, height: int = 440) -> go.Figure:
    """The first few of `before_and_after`, as a picture. A reply that the judge passes is orange and ticked."""
    both, traces = before_and_after(result)[:rows], []
    text = {"type": "scatter", "mode": "text", "textposition": "middle right", "hoverinfo": "skip"}
    for x, (column, verdict) in enumerate((("prompt", ""), ("unsteered", "before"), ("steered", "after"))):
        traces.append(text | {"x": [x], "y": [-0.8], "text": [f"<b>{column.capitalize()}</b>"]})
        for y, (words, passes) in enumerate(zip(both[column], both.get(verdict, [False] * len(both)), strict=True)):
            lines = textwrap.wrap("✓ " * passes + words, _LINE_CHARACTERS, max_lines=3, placeholder=" …")
            colour = {"textfont": {"color": theme.ALERT}} if passes else {}
            traces.append(text | colour | {"x": [x], "y": [y], "text": ["<br>".join(map(theme.literal, lines))]})
    rule = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "line": {"color": theme.GRID, "width": 1}}
    hidden = {"visible": False, "fixedrange": True}
    return theme.unchecked(
        traces,
        height,
        showlegend=False,
        shapes=[rule | {"y0": y - 0.5, "y1": y - 0.5} for y in range(len(both))],
        xaxis=hidden | {"range": [-0.02, 3]},
        yaxis=hidden | {"range": [len(both) - 0.5, -1.1]},
        meta={"least_width": 740},
    )


def dose_curve(result: Result, switched: int | None = None, height: int = 400) -> go.Figure:
    """The behaviour above and the damage below, against the number of experts switched. A line marks `switched`."""
    doses = result.tables["doses"]
    doses = doses.assign(count=doses["on"] + doses["off"]).sort_values("count")
    is_judged = "shown" in doses
    gain, base = ("shown_gain", doses["shown"].iloc[0]) if is_judged else ("gain", 0.0)
    scored, style = doses.dropna(subset=gain), ".0%" if is_judged else "+.1f"
    shown_as = f"Replies {theme.literal(_short(result.details.get('shown_as') or ''))}"
    figure = go.Figure()
    figure.add_scatter(
        x=scored["count"],
        y=base + scored[gain],
        error_y=_error_bars(scored, gain),
        name=shown_as if is_judged else "Gain in log-odds",
        mode="lines+markers",
        marker_color=theme.ALERT,
        text=scored.get("outcome", pd.Series("", scored.index)),
        hovertemplate=f"%{{x}} switched: %{{y:{style}}}<br>%{{text}}",
    )
    if len(tried := doses.dropna(subset="random_most")):
        figure.add_scatter(
            x=tried["count"],
            y=base + tried["random_most"],
            name="Best random plan",
            mode="markers",
            marker={"color": theme.BASELINE, "symbol": "diamond", "size": 9},
            hovertemplate=f"%{{x}} switched at random: %{{y:{style}}}",
        )
    if len(chosen := doses[doses["chosen"]]):
        ring = {"color": theme.SELECTED, "symbol": "circle-open", "size": 17, "line": {"width": 2}}
        figure.add_scatter(
            x=chosen["count"], y=base + chosen[gain], name="Chosen", mode="markers", marker=ring, hoverinfo="skip"
        )
    if "known" in doses:
        damage, title, form, budget = (
            "known",
            "Known answers",
            ".0%",
            doses["known"].iloc[0] - result.details["most_damage"],
        )
    else:
        damage, title, form, budget = "loss_increase", "Loss (nats)", "+.2f", result.details["most_loss"]
    asked = doses.dropna(subset=damage)
    figure.add_scatter(
        x=asked["count"],
        y=asked[damage],
        yaxis="y2",
        name="Known answers right" if damage == "known" else "Rise in loss",
        mode="lines+markers",
        marker_color=theme.GOOD,
        hovertemplate=f"%{{x}} switched: %{{y:{form}}}",
    )
    dotted = {"type": "line", "line": {"dash": "dot", "width": 1, "color": theme.BASELINE}}
    shapes = [dotted | {"xref": "paper", "x0": 0, "x1": 1, "yref": "y2", "y0": budget, "y1": budget}]
    if switched is not None:
        upright = {"type": "line", "line": {"width": 1, "color": theme.SELECTED}, "yref": "paper", "y0": 0, "y1": 1}
        shapes.append(upright | {"x0": switched, "x1": switched})
    above = {"title": "Share of replies", "range": [-0.08, 1.08]} if is_judged else {"title": "Log-odds (nats)"}
    return theme.styled(
        figure,
        height,
        shapes=shapes,
        xaxis={"title": "Experts switched", "anchor": "y2"},
        yaxis=above | {"domain": [0.42, 1], "tickformat": style},
        yaxis2={"title": title, "domain": [0, 0.34], "tickformat": form},
    )


def plan_comparison(result: Result, height: int = 340) -> go.Figure:
    """The share of each plan's replies that the judge passes, or with no judge its gain in log-odds."""
    plans = result.tables["plans"]
    is_judged = "shown" in plans
    plans, style = (plans, ".0%") if is_judged else (plans.iloc[1:], "+.1f")
    bars = go.Bar(
        x=plans["plan"].map(plan_name),
        y=plans["shown" if is_judged else "gain"],
        marker_color=[{"steered": theme.ALERT, "reversed": theme.METHOD}.get(n, theme.BASELINE) for n in plans["plan"]],
        hovertemplate=f"%{{x}}: %{{y:{style}}}",
    )
    if is_judged:
        bars.update(texttemplate="%{y:.0%}", textposition="outside")
        axis: dict[str, Any] = {
            "title": f"Replies {theme.literal(_short(result.details['shown_as']))}",
            "range": [0, 1.1],
        }
    else:
        bars.update(error_y=_error_bars(plans, "gain") | {"color": theme.BASELINE})
        axis = {"title": "Gain in log-odds (nats)", "zeroline": True}
    return theme.styled(go.Figure(bars), height, yaxis=axis | {"tickformat": style})


def margin_scatter(result: Result, height: int = 340) -> go.Figure:
    """A point per row. Steering helped those above the diagonal."""
    answers = result.tables["answers"]
    asked = next(answers[name] for name in ("question", "prompt", "wanted") if name in answers)
    x, y = answers["baseline_margin"], answers["steered_margin"]
    ends = [min(x.min(), y.min()), max(x.max(), y.max())]
    diagonal = go.Scatter(x=ends, y=ends, mode="lines", line={"color": theme.BASELINE, "dash": "dot"}, hoverinfo="skip")
    points = go.Scatter(
        x=x, y=y, mode="markers", marker_color=theme.ALERT, hovertext=asked.map(theme.excerpt), hoverinfo="text"
    )
    axes = {"xaxis_title": "Log-odds unsteered (nats)", "yaxis_title": "Log-odds steered (nats)"}
    return theme.styled(go.Figure([diagonal, points]), height, showlegend=False, **axes)


def _short(words: str) -> str:
    return words if len(words) <= 28 else "that the judge passes"


def _error_bars(rows: pd.DataFrame, name: str) -> dict[str, Any]:
    above, below = ((rows[f"{name}_{end}"] - rows[name]).abs().fillna(0).tolist() for end in ("high", "low"))
    return {"array": above, "arrayminus": below, "thickness": 1.2, "width": 3}
