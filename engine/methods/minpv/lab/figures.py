"""The bridge in motion, the paths and their variance, and the estimates, in pictures and in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from plotly.graph_objects import Figure

from cutaway.engine.lab import Result
from cutaway.engine.methods.minpv import FIXED_PATHS, Bridge, Kumaraswamy, Paths
from cutaway.engine.plots import theme
from cutaway.engine.plots.animation import animated

Trace = dict[str, Any]
_TIMES = np.linspace(0.002, 0.998, 121)
_FRAME_TIMES = np.linspace(0, 1, 41)
_OPENING_FRAME = 37
_MOST_POINTS = 1500
_COLOURS = {"learned": theme.METHOD, "minpv": theme.METHOD, "drawn": theme.ALERT}
NAMES = {
    "learned": "Learned",
    "trigonometric": "Trigonometric",
    "linear": "Linear",
    "vp": "Variance-preserving",
    "cosine": "Cosine",
    "follmer": "Föllmer",
    "drawn": "Drawn",
    "minpv": "MinPV",
    "classifier": "Classifier",
    "gaussians": "Two Gaussians",
}
_HEADINGS = {
    "method": "Method",
    "variance": "Path variance",
    "kl": "KL (nats)",
    "mi": "MI (nats)",
    "rmse": "Error per row",
    "log_loss": "Log loss",
}


def bridge(result: Result, path: str | None = None, knots: Sequence[float] | None = None) -> Figure:
    """One set moves into the other along `path`, beside every path's α and β, and its v(t)."""
    paths, moments = paths_of(result, knots), bridge_of(result)
    chosen = path if path in paths else result.settings["path"]
    x0, x1, z = result.arrays["bridge_draws"]
    t = _FRAME_TIMES.clip(_TIMES[0], _TIMES[-1])
    curve = paths[chosen](t)
    sigma, variance = moments.sigma(t, curve)[0], moments.variance_at(t, curve)
    frames = {
        f"{time:g}": [
            _xy(*(curve.alpha[n] * x0 + curve.beta[n] * x1 + sigma[n] * z).T),
            _xy([time, time], [curve.alpha[n], curve.beta[n]]),
            _xy([time], [variance[n]]),
        ]
        for n, time in enumerate(_FRAME_TIMES.round(3))
    }
    cloud, weights, level = list(frames.values())[_OPENING_FRAME]
    traces = [_dots(cloud, theme.SELECTED, 4, 0.7, "Their blend at time t") | {"zorder": 1, "legendrank": 3}]
    traces += [
        _dots(mark, theme.SELECTED, 10, 1) | _on(panel) | {"zorder": 1} for panel, mark in ((2, weights), (3, level))
    ]
    ends = ("Y shuffled", "As given") if result.details.get("total") == "mi" else ("Second set", "First set")
    for rank, (x, colour) in enumerate(((x0, theme.BASELINE), (x1, theme.GOOD))):
        traces.append(_dots(_xy(*x.T), colour, 3, 0.35, f"{ends[rank]} (t = {rank})") | {"legendrank": rank + 1})
    for name, each in paths.items():
        along, style = each(_TIMES), _line(name, name == chosen) | {"legend": "legend2"}
        traces.append(
            style | _on(2) | _xy(_TIMES, along.alpha) | _hover(f"{NAMES[name]} · α %{{y:.2f}} at t = %{{x:.2f}}")
        )
        if name == chosen:
            beta = {"showlegend": False, "opacity": 0.45} | _hover(f"{NAMES[name]} · β %{{y:.2f}} at t = %{{x:.2f}}")
            traces.append(style | _on(2) | _xy(_TIMES, along.beta) | beta)
        traces.append(style | _on(3) | _variance_line(name, moments.variance_at(_TIMES, along)) | {"showlegend": False})

    both = np.concatenate([x0, x1])
    reach = 1.1 * float(np.quantile(np.abs(both), 0.998))
    names = [f"{theme.literal(name[:30])}, scaled" for name in result.details["axes"]] + ["noise only"]
    plane = {"range": [-reach, reach], "showgrid": False, "showticklabels": False, "constrain": "domain"}
    figure = theme.unchecked(
        traces,
        500,
        uirevision=result.id,
        legend={"itemsizing": "constant"},
        legend2={"orientation": "v", "x": 1.01, "y": 1, "yanchor": "top", "tracegroupgap": 2, "itemwidth": 40},
        meta={"least_width": 680},
        xaxis=plane | {"domain": [0, 0.56], "title": {"text": names[0]}},
        yaxis=plane | {"scaleanchor": "x", "title": {"text": names[1]}},
        xaxis2={"domain": [0.67, 1], "anchor": "y2", "range": [-0.02, 1.02], "showticklabels": False},
        yaxis2={"domain": [0.55, 1], "anchor": "x2", "range": [-0.05, 1.05], "title": {"text": "weight of each set"}},
        xaxis3={"domain": [0.67, 1], "anchor": "y3", "range": [-0.02, 1.02]},
        yaxis3=_variance_axis(result) | {"domain": [0, 0.48], "anchor": "x3"},
    )
    return animated(figure, frames, "time t = ", 80, _OPENING_FRAME)


def path_fit(result: Result) -> Figure:
    """v(t) of the learned path after each step of its fit."""
    moments, history = bridge_of(result), fit_history(result)
    frames = {
        str(step): [_xy(_TIMES, moments.variance_at(_TIMES, path(_TIMES)))]
        for step, path in zip(result.arrays["fit_steps"], history, strict=True)
    }
    lines = {name: path for name, path in paths_of(result).items() if name in ("learned", "trigonometric", "linear")}
    traces = [
        _line(name, name == "learned") | _variance_line(name, moments.variance_at(_TIMES, path(_TIMES)))
        for name, path in lines.items()
    ]
    traces.append(
        traces[0] | next(iter(frames.values()))[0] | {"name": "Its start", "opacity": 0.3} | _hover("Start · %{y:,.0f}")
    )
    up = {"range": [0, 2 * result.metrics["variance_learned"]], "title": {"text": "training noise (variance)"}}
    figure = theme.unchecked(traces, 360, xaxis={"title": {"text": "time t"}}, yaxis=up)
    return animated(figure, frames, "step ", 250)


def variances(result: Result, knots: Sequence[float] | None = None) -> Figure:
    moments = bridge_of(result)
    totals = sorted(((moments.variance(path), name) for name, path in paths_of(result, knots).items()), reverse=True)
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [total for total, _ in totals],
        "y": [NAMES[name] for _, name in totals],
        "marker": {"color": [_COLOURS.get(name, theme.BASELINE) for _, name in totals]},
        "texttemplate": "%{x:,.0f}",
    }
    axis = {"title": {"text": "path variance (lower is better)"}}
    return theme.unchecked([bars | _hover("%{y} · V = %{x:,.0f}")], 360, xaxis=axis)


def estimates(result: Result) -> Figure:
    """Each row's estimate against the truth or, where that is unknown, against the classifier's."""
    table = result.tables["ratios"].dropna(subset="log_ratio")
    table = table.sample(min(len(table), _MOST_POINTS), random_state=0)
    against = "truth" if "truth" in table else "classifier"
    shown = {"classifier": "classifier"} if against == "truth" else {}
    traces = [
        _dots(_xy(table[against], table[column]), _COLOURS.get(name, theme.BASELINE), 4, 0.55, NAMES[name])
        | {"customdata": (table.index + 1).tolist()}
        | _hover(f"Row %{{customdata}} · {NAMES[name]} %{{y:.2f}} · {against} %{{x:.2f}}")
        for name, column in (shown | {"minpv": "log_ratio"}).items()
    ]
    ends = [table[against].min(), table[against].max()]
    traces.append(_xy(ends, ends) | {"mode": "lines", "name": "Equal", "line": {"dash": "dash", "color": theme.GOOD}})
    title = "true log-ratio" if against == "truth" else "the classifier's log-ratio"
    layout = {"xaxis": {"title": {"text": title}}, "yaxis": {"title": {"text": "estimated log-ratio"}}}
    return theme.unchecked(traces, 340, legend={"itemsizing": "constant"}, **layout)


def error_by_variance(result: Result) -> Figure:
    """A dot for each path and seed, and a level line for each baseline."""
    table = result.tables["comparison"]
    score, title = ("rmse", "error per row (RMSE, nats)") if "rmse" in table else ("log_loss", "held-out log loss")
    span, traces = [table["variance"].min() * 0.9, table["variance"].max() * 1.1], []
    symbols = iter(("circle", "diamond-open", "square-open", "triangle-up-open", "x-open", "star-open", "hexagon"))
    for name, rows in table.groupby("method", sort=False):
        colour = _COLOURS.get(name, theme.BASELINE)
        if rows["variance"].isna().all():
            line = {"color": colour, "dash": "dash" if name == "classifier" else "dot"}
            traces.append(_xy(span, [rows[score].mean()] * 2) | {"mode": "lines", "name": NAMES[name], "line": line})
            continue
        trace = _dots(_xy(rows["variance"], rows[score]), colour, 11, 0.9, NAMES[name])
        trace["marker"] |= {"symbol": next(symbols), "line": {"width": 1.5, "color": colour}}
        hover = _hover(f"{NAMES[name]} · seed %{{customdata}} · V %{{x:,.0f}} · %{{y:.3g}}")
        traces.append(trace | {"customdata": rows["seed"].tolist()} | hover)
    across = {"type": "log", "title": {"text": "path variance"}, "minorloglabels": "complete"}
    return theme.unchecked(traces, 440, xaxis=across, yaxis={"title": {"text": title}, "rangemode": "tozero"})


def _xy(x: Any, y: Any) -> Trace:
    return {"x": np.asarray(x, np.float32), "y": np.asarray(y, np.float32)}


def _on(panel: int) -> Trace:
    return {"xaxis": f"x{panel}", "yaxis": f"y{panel}"}


def _hover(text: str) -> Trace:
    return {"hovertemplate": f"{text}<extra></extra>", "hoverinfo": "all"}


def _dots(places: Trace, colour: str, size: int, opacity: float, name: str = "") -> Trace:
    marker = {"color": colour, "size": size, "opacity": opacity}
    return places | {"mode": "markers", "marker": marker, "name": name, "showlegend": bool(name), "hoverinfo": "skip"}


def _line(name: str, is_chosen: bool) -> Trace:
    dash = dict(zip(FIXED_PATHS, theme.BASELINE_DASHES, strict=True)).get(name, "solid")
    line = {"color": _COLOURS.get(name, theme.BASELINE), "dash": dash, "width": 3.5 if is_chosen else 1.3}
    return {"mode": "lines", "name": NAMES[name], "legendgroup": name, "line": line}


def _variance_line(name: str, values: np.ndarray) -> Trace:
    return _xy(_TIMES, values) | _hover(f"{NAMES[name]} · variance %{{y:,.0f}} at t = %{{x:.2f}}")


def _variance_axis(result: Result) -> dict[str, Any]:
    level = float(np.log10(result.metrics["variance_learned"]))
    return {
        "type": "log",
        "range": [level - 1.3, level + 1.5],
        "dtick": 1,
        "title": {"text": "training noise (variance)"},
    }


def bridge_of(result: Result) -> Bridge:
    return Bridge(**result.details["bridge"])


def fit_history(result: Result) -> list[Kumaraswamy]:
    return [Kumaraswamy(parameters, result.details["constraint"]) for parameters in result.arrays["fit_parameters"]]


def paths_of(result: Result, knots: Sequence[float] | None = None) -> dict[str, Any]:
    """With `knots`, or if the run had a drawn path, that is among them."""
    knots = knots or (result.settings["knots"] if result.settings["path"] == "drawn" else None)
    return Paths(bridge_of(result), fit_history(result), knots, result.settings["constraint"]).by_name()


def finding(result: Result) -> str:
    total, metrics = result.details["total"], result.metrics
    what = "The first set's KL divergence from the second is" if total == "kl" else "X and Y share"
    nothing = " **That cannot be told from zero.**" * (metrics.get(f"{total}_low", 1) <= 0)
    rivals = {"true": "the truth is", "classifier": "a classifier gives", "neighbours": "nearest neighbours give"}
    beside = [
        f"{words} {metrics[f'{total}_{name}']:.3g}" for name, words in rivals.items() if f"{total}_{name}" in metrics
    ]
    return (
        f"{what} **{metrics[total]:.3g} nats**, along the {_named(result.settings['path'])} path. For comparison, "
        f"{', and '.join(beside)}.{nothing}"
    )


def path_finding(result: Result) -> str:
    score = "rmse" if "rmse" in result.metrics else "log_loss"
    best = min(FIXED_PATHS, key=lambda name: result.metrics[f"{score}_{name}"])
    own, rival, classifier = (result.metrics[score + end] for end in ("", f"_{best}", "_classifier"))
    return (
        f"The learned path's {_HEADINGS[score].lower()} is **{own:.3g}**, against {rival:.3g} for the best fixed path "
        f"({_named(best)}) and {classifier:.3g} for a classifier."
    )


def comparison(result: Result) -> pd.DataFrame:
    """Means over any seeds, to three figures."""
    means = result.tables["comparison"].groupby("method", sort=False).mean()
    means = means[[name for name in _HEADINGS if name in means]].map(_three_figures)
    return means.rename(index=NAMES).reset_index().rename(columns=_HEADINGS)


def _three_figures(value: float) -> str:
    return "–" if pd.isna(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def _named(path: str) -> str:
    return NAMES[path] if path == "follmer" else NAMES[path].lower()
