"""A sweep's runs with their means and intervals, and each claim's interval against its margin."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.lab.core.claims import NOT_TESTED
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.studies.wording import in_words
from cutaway.engine.plots import theme
from cutaway.engine.stats import mean_interval
from cutaway.engine.text import as_text

MOST_LINES = 24
_LOOKS = {
    "holds": (theme.METHOD, "circle"),
    "unclear": (theme.BASELINE, "diamond"),
    "does not hold": (theme.ALERT, "x"),
    NOT_TESTED: (theme.BASELINE, "circle-open"),
}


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
    """The claims have different units, so each row is scaled to its own far end. Only its side of the line counts."""
    claims = result.tables["claims"].query("verdict != 'failed'")
    figure = go.Figure()
    for verdict, (colour, symbol) in _LOOKS.items():
        rows = claims[claims["verdict"] == verdict]
        sign = np.where(rows["better"] == "higher", 1, -1)
        middle, *ends = (sign * rows[name].to_numpy(float) - rows["margin"] for name in ("difference", "low", "high"))
        least, most = np.fmin(np.fmin(*ends), middle), np.fmax(np.fmax(*ends), middle)
        scale = np.maximum(np.maximum(abs(least), abs(most)), 1e-300)
        told = [in_words(row) for row in rows.to_dict("records")]
        figure.add_scatter(
            x=middle / scale,
            y=[theme.literal(words["Method"]) for words in told],
            error_x={"array": (most - middle) / scale, "arrayminus": (middle - least) / scale, "width": 0},
            customdata=rows["method"].tolist(),
            hovertext=["<br>".join(theme.excerpt(words[part]) for part in ("Claim", "Difference")) for words in told],
            hoverinfo="text",
            name=verdict,
            mode="markers",
            marker={"color": colour, "symbol": symbol, "size": 10},
        )
    order = [name for trace in figure.data for name in trace.y]
    figure.add_shape(type="line", x0=0, x1=0, y0=0, y1=1, yref="paper", line={"color": theme.BASELINE, "width": 1.5})
    sides = {"tickvals": [-0.55, 0.55], "ticktext": ["← short of the claim", "past it →"]}
    return theme.styled(
        figure,
        110 + 22 * max(len(claims), 2),
        showlegend=True,
        xaxis={"range": [-1.08, 1.08], "showgrid": False, "fixedrange": True, **sides},
        yaxis={"categoryorder": "array", "categoryarray": order[::-1], "type": "category", "fixedrange": True},
    )
