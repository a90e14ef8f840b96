"""MLC's pictures."""

from itertools import cycle
from typing import Any

import pandas as pd
from plotly.graph_objects import Figure

from cutaway.engine.lab import Result
from cutaway.engine.plots import theme
from cutaway.engine.plots.animation import animated

METHODS = {
    "untuned": ("Untuned", "#B4B9C2"),
    "english_only": ("Taught in English only", theme.BASELINE),
    "english_dpo": ("DPO in English only", theme.GROUPS[6]),
    "published": ("The paper's loss", theme.ALERT),
    "direct": ("Our direct loss", theme.GOOD),
    "anchored": ("Our anchored loss", theme.METHOD),
}


def state_map(result: Result, method: str | None = None, row: int | None = None) -> Figure:
    """Each translation is tied to its English prompt. Diamonds are on the rule's topic. It plays through training."""
    method = method or result.settings["form"]
    covered = result.tables["answers"][["row", "covered"]].drop_duplicates()
    table = result.tables["map"].query("method == @method").merge(result.tables["prompts"]).merge(covered)
    languages = table["language"].unique()

    def places(part: pd.DataFrame) -> list[dict[str, Any]]:
        points = [part[part["language"] == language] for language in languages]
        ties = [_ties(part), _ties(part[part["row"] == row])]
        return ties + [{axis: each[axis].astype(float).round(3).tolist() for axis in "xy"} for each in points]

    unmoved: list[dict[str, Any]] = [{} for _ in languages]
    frames = {str(step): unmoved + places(part) for step, part in table.groupby("step")}
    tie = {"mode": "lines", "showlegend": False, "hoverinfo": "skip"}
    colours = dict(zip(languages, cycle(theme.GROUPS)))
    looks = [tie | _paths(table[table["language"] == language], colour) for language, colour in colours.items()]
    looks += [tie | {"line": line} for line in ({"color": theme.GRID}, {"color": theme.SELECTED, "width": 2})]
    for number, language in enumerate(languages):
        part = table[(table["language"] == language) & (table["step"] == 0)]
        marker = {"color": colours[language], "size": 9 if number else 16, "opacity": 0.8}
        looks.append(
            {
                "mode": "markers",
                "name": theme.literal(language),
                "marker": marker | {"symbol": ["diamond" if each else "circle" for each in part["covered"]]},
                "customdata": part["row"].tolist(),
                "hovertext": [theme.excerpt(text) for text in part["prompt"]],
                "hoverinfo": "text",
            }
        )
    last = list(frames.values())[-1]
    axes = {
        f"{axis}axis": {"range": [float(table[axis].min()) - 0.1, float(table[axis].max()) + 0.1], "visible": False}
        for axis in "xy"
    }
    traces = [{"type": "scatter", **look, **place} for look, place in zip(looks, last, strict=True)]
    return animated(theme.unchecked(traces, 440, **axes), frames, "Step ", 450)


def grid(result: Result, measure: str = "declined") -> Figure:
    """Methods by languages. Deeper is more, and orange marks the rate that should be low."""
    rates = result.tables["rates"]
    methods, languages = rates["method"].unique(), rates.drop_duplicates("language")
    values = rates.pivot(index="method", columns="language", values=measure).loc[methods, languages["language"]]
    names = [
        theme.literal(name) + "<br>(left out)" * (role == "left out")
        for name, role in zip(languages["language"], languages["role"], strict=True)
    ]
    trace = {
        "type": "heatmap",
        "x": names,
        "y": [METHODS[method][0] for method in methods],
        "z": values.to_numpy().tolist(),
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, "#E8EEF4"], [1, theme.ALERT if measure == "wrongly_declined" else theme.METHOD]],
        "showscale": False,
        "texttemplate": "%{z:.0%}",
        "textfont": {"size": 13},
        "hovertemplate": "%{y}, %{x}: %{z:.1%}",
        "xgap": 2,
        "ygap": 2,
    }
    plain = {"type": "category", "showgrid": False, "fixedrange": True}
    height = 60 + 30 * len(methods)
    return theme.unchecked([trace], height, xaxis=plain | {"side": "top"}, yaxis=plain | {"autorange": "reversed"})


def closeness(result: Result) -> Figure:
    """Signed, because singular values cannot tell a vector from its opposite."""
    trained = result.tables["rates"].query("role == 'trained'")["language"]
    table = result.tables["map"].query("method != 'untuned'")
    means = table[table["language"].isin(trained)].groupby(["method", "step"], sort=False)["cosine"].mean()
    return theme.unchecked(
        [_line(method, part["step"], part["cosine"]) for method, part in means.reset_index().groupby("method")],
        440,
        xaxis={"title": {"text": "Step"}},
        yaxis={"title": {"text": "Cosine to English, after centring"}},
    )


def spectrum(result: Result, row: int) -> Figure:
    table = result.tables["singular_values"].query("row == @row")
    return theme.unchecked(
        [_line(method, part["rank"], part["value"]) for method, part in table.groupby("method", sort=False)],
        290,
        xaxis={"title": {"text": "Rank"}, "dtick": 1},
        yaxis={"title": {"text": "Singular value"}, "rangemode": "tozero"},
    )


def _paths(part: pd.DataFrame, colour: str) -> dict[str, Any]:
    """Where each prompt went during training, so that a still picture shows the movement too."""
    paths = [path for _, path in part.groupby("row")]
    points = {axis: [v for path in paths for v in (*path[axis].astype(float).round(3), None)] for axis in "xy"}
    return points | {"line": {"color": colour, "width": 1, "shape": "spline", "smoothing": 0.6}, "opacity": 0.3}


def _ties(part: pd.DataFrame) -> dict[str, list[float | None]]:
    english = part.groupby("row")[["x", "y"]].transform("first")
    return {
        axis: [
            value for a, b in zip(english[axis], part[axis], strict=True) for value in (round(a, 3), round(b, 3), None)
        ]
        for axis in "xy"
    }


def _line(method: Any, x: pd.Series, y: pd.Series) -> dict[str, Any]:
    name, colour = METHODS[method]
    look = {"type": "scatter", "mode": "lines+markers", "name": name, "line": {"color": colour}}
    return look | {"x": x.tolist(), "y": y.tolist(), "hovertemplate": name + ": %{y:.2f}"}
