"""A chart of any table, such as the answer to a query."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go

from cutaway.engine.plots import theme

KINDS = ("Bars", "Points", "Lines", "Histogram")
MOST_GROUPS = len(theme.GROUPS)


def guess(table: pd.DataFrame) -> tuple[str, str, str, str | None]:
    """A kind, and the columns to put across, up and in colour. The table must have a column of numbers."""
    numbers, x = list(table.select_dtypes("number")), table.columns[0]
    y = next((name for name in numbers if name != x), x)
    group = next((n for n in table if n not in (x, *numbers) and 1 < table[n].nunique() <= MOST_GROUPS), None)
    kind = "Histogram" if x == y else "Bars" if x not in numbers and len(table) <= 60 else "Points"
    return kind, x, y, group


def draw(table: pd.DataFrame, kind: str, x: str, y: str, group: str | None = None) -> go.Figure:
    traces = []
    for name, rows in table.groupby(group, dropna=False) if group else [("", table)]:
        rows = rows.sort_values(x) if kind == "Lines" else rows
        across = [theme.literal(each) if isinstance(each, str) else each for each in rows[x]]
        if kind == "Bars":  # bars with one label would be drawn as their sum
            seen = rows.groupby(x, dropna=False).cumcount() + 1
            across = [f"{a} ({n})" if n > 1 else a for a, n in zip(across, seen, strict=True)]
        common: dict[str, Any] = {"x": across, "name": theme.literal(str(name))}
        if kind == "Histogram":
            traces.append(go.Histogram(**common))
        elif kind == "Bars":
            traces.append(go.Bar(y=rows[y], **common))
        else:
            traces.append(go.Scatter(y=rows[y], mode="markers" if kind == "Points" else "lines+markers", **common))
    titles = {"xaxis_title": theme.literal(x), "yaxis_title": "rows" if kind == "Histogram" else theme.literal(y)}
    if kind == "Bars" and table.duplicated([x, *filter(None, [group])]).any():
        titles["xaxis_type"] = "category"
    return theme.styled(go.Figure(traces), 360, barmode="group", showlegend=bool(group), **titles)
