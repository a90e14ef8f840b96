"""The paper's statistics of edge scores, which are (samples, edges) throughout."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import stdtrit

from cutaway.engine.errors import CutawayError
from cutaway.engine.stats import Interval

BINS = 256
_RESAMPLES = 400


def edge_statistics(scores: np.ndarray, top: float | None = None) -> dict[str, float]:
    """Intensity, complexity, kurtosis and diversity. Models that are compared must share `top`, the bins' end."""
    scores = _checked(scores)
    return _weighted(scores, top or float(np.abs(scores).max()))(np.ones(len(scores)))


def ratio_intervals(
    before: np.ndarray, after: np.ndarray, top: float | None = None, seed: int = 0
) -> dict[str, Interval]:
    """Each statistic after over before, with a 95% interval over the samples, which are paired.

    It is Student's interval on the log of each ratio, with the bootstrap's spread: percentiles are too narrow for a few
    dozen samples. A ratio that can change sign keeps its own scale.
    """
    before, after = _checked(before), _checked(after)
    if before.shape != after.shape:
        raise CutawayError(f"Scores of shapes {before.shape} and {after.shape} are no pair. Use the same prompts.")
    top = top or float(np.abs([before, after]).max())
    count, first, second = len(before), _weighted(before, top), _weighted(after, top)
    draws = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    pairs = [(first(times), second(times)) for times in (np.ones(count), *draws)]
    intervals = {}
    for name in pairs[0][0]:
        whole, *resampled = (ratio(new[name], old[name]) for old, new in pairs)
        intervals[name] = _around(whole, np.array([value for value in resampled if math.isfinite(value)]), count)
    return intervals


def _around(value: float, resampled: np.ndarray, samples: int) -> Interval:
    if samples < 2 or len(resampled) < 2:
        return Interval(value, math.nan, math.nan)
    reach = float(stdtrit(samples - 1, 0.975)) * math.sqrt(samples / (samples - 1))
    if value > 0 and resampled.min() > 0:
        factor = math.exp(reach * np.log(resampled).std())
        return Interval(value, value / factor, value * factor)
    return Interval(value, value - reach * float(resampled.std()), value + reach * float(resampled.std()))


def ratio(after: float, before: float) -> float:
    """Undefined unless `before` is positive: excess kurtosis can be negative, and a ratio would then turn round."""
    return 1.0 if after == before else after / before if before > 0 else math.nan


def _checked(scores: np.ndarray) -> np.ndarray:
    if not isinstance(scores, np.ndarray) or scores.ndim != 2 or not scores.size or not np.isfinite(scores).all():
        raise CutawayError("The scores must be a finite array of (samples, edges): the first part of Circuit.scores().")
    return scores


def _weighted(scores: np.ndarray, top: float) -> Callable[[np.ndarray], dict[str, float]]:
    """The statistics as a function of how often each sample is counted."""
    scores = scores.astype(np.float64)
    sizes, centred = np.abs(scores), scores - scores.mean(1, keepdims=True)
    counts = np.array([np.histogram(row, BINS, (0, top or 1.0))[0] for row in sizes])
    spread = np.sqrt((centred**2).mean(1, keepdims=True))
    standard = np.divide(centred, spread, out=np.zeros_like(centred), where=spread > 0)
    intensities, kurtoses = sizes.mean(1), (standard**4).mean(1) - 3
    correlations = standard @ standard.T / scores.shape[1]
    np.fill_diagonal(correlations, 0)

    def statistics(times: np.ndarray) -> dict[str, float]:
        shares, pairs = times @ counts / (times @ counts).sum(), times.sum() ** 2 - times @ times
        return {
            "intensity": float(np.average(intensities, weights=times)),
            "complexity": float(-(shares * np.log(shares + 1e-12)).sum()),
            "kurtosis": float(np.average(kurtoses, weights=times)),
            "diversity": float(1 - times @ correlations @ times / pairs) if pairs else math.nan,
        }

    return statistics
