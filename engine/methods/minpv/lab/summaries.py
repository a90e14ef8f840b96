"""A run in words and small tables, and its paths rebuilt for drawing."""

from collections.abc import Sequence

import pandas as pd

from cutaway.engine.lab import Result
from cutaway.engine.methods.minpv.kumaraswamy import Kumaraswamy
from cutaway.engine.methods.minpv.paths import FIXED, Bridge, Path, drawn_for

NAMES = {
    "learned": "Learned",
    "trigonometric": "Trigonometric",
    "linear": "Linear",
    "vp": "VP",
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


def bridge_of(result: Result) -> Bridge:
    return Bridge(**result.details["bridge"])


def fit_history(result: Result) -> list[Kumaraswamy]:
    return [Kumaraswamy(parameters, result.details["constraint"]) for parameters in result.arrays["fit_parameters"]]


def paths_of(result: Result, knots: Sequence[float] | None = None) -> dict[str, Path]:
    """With `knots`, or if the run had a drawn path, that is among them."""
    paths: dict[str, Path] = {"learned": fit_history(result)[-1], **FIXED}
    if knots or result.settings["path"] == "drawn":
        paths["drawn"] = drawn_for(bridge_of(result), knots or result.settings["knots"], result.settings["constraint"])
    return paths


def finding(result: Result) -> str:
    total, metrics = result.details["total"], result.metrics
    what = "The numerator's KL divergence from the denominator is" if total == "kl" else "X and Y share"
    rivals = {"true": "the truth is", "classifier": "a classifier gives", "neighbours": "nearest neighbours give"}
    beside = [
        f"{words} {metrics[f'{total}_{name}']:.3g}" for name, words in rivals.items() if f"{total}_{name}" in metrics
    ]
    return (
        f"{what} **{metrics[total]:.3g} nats** along the {_named(result.settings['path'])} path; {', '.join(beside)}."
    )


def path_finding(result: Result) -> str:
    score = "rmse" if "rmse" in result.metrics else "log_loss"
    best = min(FIXED, key=lambda name: result.metrics[f"{score}_{name}"])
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
    return NAMES[path] if path in ("vp", "follmer") else path
