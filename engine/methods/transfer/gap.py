"""The share of the gap from a weak model to a strong one that tuning recovered, with its interval."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from cutaway.engine.errors import InputError, listing
from cutaway.engine.stats import Interval


def gap_recovered(weak: ArrayLike, tuned: ArrayLike, strong: ArrayLike, *, paired: bool = True) -> Interval | None:
    """(tuned - weak) / (strong - weak) of the mean scores, with Fieller's 95% interval. It is not clipped.

    None if the strong model is not better beyond noise: the interval would then have no bounds. Paired scores are on
    the same items, in the same order. Single scores give no interval (NaN).
    """
    sets = [_scores(weak, "weak"), _scores(tuned, "tuned"), _scores(strong, "strong")]
    if paired and min(counts := [len(scores) for scores in sets]) > 1 and len(set(counts)) > 1:
        raise InputError(
            f"Paired scores are on the same items, but there are {listing(counts)} of them. "
            "Give each model a score for every item, or set paired=False."
        )
    contrasts = np.array([[-1, 1, 0], [-1, 0, 1]])
    gain, gap = contrasts @ [scores.mean() for scores in sets]
    if gap <= 1e-12 * max(np.abs(scores).max() for scores in sets):
        return None
    if (fewest := min(map(len, sets))) < 2:
        return Interval(gain / gap, np.nan, np.nan)
    of_means = np.cov(sets) / fewest if paired else np.diag([scores.var(ddof=1) / len(scores) for scores in sets])
    spread = contrasts @ of_means @ contrasts.T * stdtrit(fewest - 1, 0.975) ** 2
    # The shares r for which gain - r * gap is within noise of zero: a r² - 2 b r + c ≤ 0.
    a, b, c = gap**2 - spread[1, 1], gain * gap - spread[0, 1], gain**2 - spread[0, 0]
    if a <= 0:
        return None
    half = np.sqrt(max(b**2 - a * c, 0))
    return Interval(float(gain / gap), float((b - half) / a), float((b + half) / a))


def _scores(values: ArrayLike, name: str) -> np.ndarray:
    try:
        scores = np.atleast_1d(np.asarray(values, float))
    except (TypeError, ValueError):
        scores = np.zeros(0)
    if scores.ndim != 1 or not scores.size or not np.isfinite(scores).all():
        raise InputError(
            f"{name} is not a list of finite numbers. Give a score for each item or seed, with none missing."
        )
    return scores
