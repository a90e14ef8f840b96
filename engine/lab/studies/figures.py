"""A sweep's runs with their means and intervals, and each claim beside its baseline."""

import math
from collections.abc import Sequence
from itertools import cycle
from textwrap import wrap
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.lab.core.claims import NOT_TESTED
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.studies.wording import in_words, own_outcome
from cutaway.engine.plots import theme
from cutaway.engine.stats import mean_interval
from cutaway.engine.text import as_text

MOST_LINES = 24
_ORDER = ("holds", "unclear", "does not hold", NOT_TESTED)
_ROW_PIXELS = 66


def usual_x(result: Result) -> str:
    return next((axis for axis in result.details["axes"] if axis != "seed"), "seed")


def spread(
    result: Result,
    metrics: str | Sequence[str] = (),
    x: str | None = None,
    along: str | None = None,
    log_x: bool = False,
    log_y: bool = False,
) -> go.Figure:
    """`x` is a setting or a metric. With a metric, the setting `along` is the one that runs along each line."""
    axes, known = result.details["axes"], result.details["metrics"]
    shown = [metrics] if isinstance(metrics, str) else list(metrics or result.details["headline"])
    x = x or usual_x(result)
    for name, among in [(x, [*axes, *known]), *((name, known) for name in shown)]:
        if name not in among:
            raise CutawayError(f"This sweep has no {name!r}. {suggest(name, among)}")
    along = x if x in axes else along or usual_x(result)
    rest = [axis for axis in axes if axis not in (along, "seed")]
    table = result.tables["points"].query("run_id != ''")
    groups: list[Any] = list(table.groupby(rest, sort=False)) if rest else [((), table)]
    is_numeric = pd.api.types.is_numeric_dtype(table[x])
    lines = [(metric, at, rows) for metric in shown for at, rows in groups]

    figure = go.Figure()
    for number, ((metric, at, rows), colour) in enumerate(zip(lines[:MOST_LINES], cycle(theme.GROUPS))):
        words = [metric] * (len(shown) > 1 or not rest) + [f"{a} {as_text(v)}" for a, v in zip(rest, at, strict=True)]
        dash = theme.BASELINE_DASHES[number // len(theme.GROUPS)]
        _draw(figure, rows.dropna(subset=[metric, x]), metric, x, along, theme.literal(", ".join(words)), colour, dash)
    title = f"The first {MOST_LINES} of {len(lines):,} lines" if len(lines) > MOST_LINES else None
    kind = "category" if not is_numeric else "log" if log_x else "linear"
    ticks = sorted(set(table[x])) if is_numeric and x in axes and table[x].nunique() <= 12 else None
    return theme.styled(
        figure,
        460,
        showlegend=True,
        scattermode="overlay" if is_numeric else "group",
        xaxis={"title": {"text": theme.literal(x) + f"<br>{title}" * bool(title)}, "type": kind, "tickvals": ticks},
        yaxis={"title": {"text": theme.literal(", ".join(shown))}, "type": "log" if log_y else "linear"},
    )


def _draw(
    figure: go.Figure, rows: pd.DataFrame, metric: str, x: str, along: str, name: str, colour: str, dash: str
) -> None:
    is_numeric = pd.api.types.is_numeric_dtype(rows[x])

    def place(value: Any) -> Any:
        return value if is_numeric else theme.literal(value)

    steps = [
        (step[x].mean() if is_numeric else step[x].iloc[0], *mean_interval(step.drop_duplicates("run_id")[metric]))
        for _, step in rows.groupby(along, sort=False)
    ]
    if not steps:
        return
    at, mean, low, high = map(list, zip(*(sorted(steps) if is_numeric else steps), strict=True))
    at, shared = list(map(place, at)), {"legendgroup": name, "offsetgroup": name}
    has_band = is_numeric and len(at) > 1 and not any(map(math.isnan, low))
    if has_band:
        outline = {"x": at + at[::-1], "y": high + low[::-1], "fill": "toself", "fillcolor": colour, "opacity": 0.15}
        figure.add_scatter(**outline, **shared, mode="none", hoverinfo="skip", showlegend=False)
    figure.add_scatter(
        x=at,
        y=mean,
        name=name,
        mode="lines+markers" if is_numeric and along != "seed" else "markers",
        line={"color": colour, "dash": dash},
        marker={"size": 9, "symbol": "diamond"},
        error_y={"array": [top - middle for top, middle in zip(high, mean, strict=True)], "visible": not has_band},
        hovertemplate=f"{name}<br>mean %{{y:.4g}}<extra></extra>",
        **shared,
    )
    figure.add_scatter(
        x=list(map(place, rows[x])),
        y=rows[metric],
        customdata=rows["run_id"].tolist(),
        mode="markers",
        marker={"color": colour, "size": 6, "opacity": 0.55},
        hovertemplate=f"{name}<br>%{{y:.4g}}, run %{{customdata}}<extra></extra>",
        showlegend=False,
        **shared,
    )


def differences(result: Result) -> go.Figure:
    """A row for each claim, in its own unit: the method and its baseline as measured here, and the paper's figure."""
    claims = result.tables["claims"].query("verdict != 'failed'").to_dict("records")
    rows = sorted(claims, key=lambda row: _ORDER.index(row["verdict"]))
    places, values = np.arange(len(rows)), np.array([[row["measured"], row["baseline"]] for row in rows]).reshape(-1, 2)
    least, most = values.clip(max=0).min(1, keepdims=True), values.clip(min=0).max(1, keepdims=True)
    span = (most - least).clip(1e-300)
    figure, told = go.Figure(), [in_words(row) for row in rows]
    for side, (name, words, colour) in enumerate(
        (("Method", "measure", theme.METHOD), ("Baseline", "against", theme.BASELINE))
    ):
        way = [" (lower is better)" * (side == 0 and row["better"] == "lower") for row in rows]
        at, common = places - 0.17 + 0.34 * side, {"showlegend": False, "customdata": [row["method"] for row in rows]}
        hovers = ["<br>".join(theme.excerpt(each[part], 300) for part in ("Claim", "Difference")) for each in told]
        figure.add_bar(
            x=(values / span)[:, side],
            base=(-least / span)[:, 0],
            y=at,
            orientation="h",
            width=0.28,
            marker_color=colour,
            name=name,
            hovertext=hovers,
            hoverinfo="text",
            **common,
        )
        labels = [
            f"<b>{value:.3g}</b> {theme.literal(row[words] or name)}{end}"
            for row, value, end in zip(rows, values[:, side], way, strict=True)
        ]
        figure.add_scatter(
            x=[1.05] * len(rows),
            y=at,
            text=labels,
            mode="text",
            textposition="middle right",
            hoverinfo="skip",
            **common,
        )
    published = [
        "<br>".join(map(theme.literal, wrap(each["Published"], 56, max_lines=3, placeholder="…"))) for each in told
    ]
    figure.add_scatter(
        x=[4.3] * len(rows),
        y=places,
        text=published,
        mode="text",
        textposition="middle right",
        textfont_size=12,
        hoverinfo="skip",
        showlegend=False,
    )
    names = [
        f"<b>{theme.literal(each['Method'])}</b><br>{row['verdict']}"
        + f"<br>(in our test it {own_outcome(row)})" * (row["verdict"] == NOT_TESTED and "own_verdict" in row)
        for row, each in zip(rows, told, strict=True)
    ]
    headings = {"tickvals": [1.2, 4.9], "ticktext": ["<b>Measured here</b>", "<b>In the paper</b>"], "side": "top"}
    lines = {"tickvals": places + 0.5, "showgrid": True, "gridcolor": theme.GRID}
    return theme.styled(
        figure,
        60 + _ROW_PIXELS * max(len(rows), 1),
        barmode="overlay",
        meta={"least_width": 1080},
        xaxis={"range": [0, 7.2], "showgrid": False, "fixedrange": True, **headings},
        yaxis={
            "tickvals": places,
            "ticktext": names,
            "range": [len(rows) - 0.5, -0.5],
            "showgrid": False,
            "fixedrange": True,
            "minor": lines,
        },
    )
