"""95% intervals, and measures of a detector, whose higher scores are more suspect.

SciPy and scikit-learn are imported on use, so that listing the experiments loads neither.
"""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_RESAMPLES = 1000


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def as_metrics(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def mean_interval(values: Iterable[float]) -> Interval:
    """Student's t interval of a mean. One value has no bounds (NaN)."""
    from scipy.special import stdtrit

    sample = [float(value) for value in values]
    mean = statistics.fmean(sample)
    if len(sample) < 2:
        return Interval(mean, math.nan, math.nan)
    half = float(stdtrit(len(sample) - 1, 0.975)) * statistics.stdev(sample) / math.sqrt(len(sample))
    return Interval(mean, mean - half, mean + half)


def rate_interval(hits: int, trials: int) -> Interval:
    """Wilson's interval of a proportion, which stays honest at 0 and at 1."""
    from scipy.stats import binomtest

    return Interval(hits / trials, *map(float, binomtest(hits, trials).proportion_ci(method="wilson")))


def conformal_threshold(benign: np.ndarray, rate: float) -> float:
    """The ceil((q + 1)(1 - rate))-th smallest of q scores, or the largest if q is too small for the rate."""
    rank = math.ceil(round((len(benign) + 1) * (1 - rate), 9))
    return float(np.sort(benign)[min(rank, len(benign)) - 1])


def rows_needed(rate: float) -> int:
    """The fewest benign rows from which a threshold can promise this false-alarm rate."""
    return math.ceil(round(1 / rate, 9)) - 1


def auroc(scores: np.ndarray, positive: np.ndarray) -> float:
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(positive, _ranks(scores)))


def caught_at(scores: np.ndarray, positive: np.ndarray, rate: float) -> float:
    """The largest share of positives that any threshold catches within this false-positive rate."""
    from sklearn.metrics import roc_curve

    alarms, hits, _ = roc_curve(positive, _ranks(scores), drop_intermediate=False)
    return float(hits[alarms <= rate + 1e-12].max())


def resampled_aurocs(scores: np.ndarray, positive: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """AUROC over bootstrap draws of whole groups. One seed gives the same draws, so detectors pair up.

    The scores are ranked once for all draws, where `roc_auc_score` would check and sort them for each.
    """
    level = _ranks(scores)
    group = np.unique(groups, return_inverse=True)[1]
    count = group.max() + 1
    random = np.random.default_rng(seed)
    values = []
    for _ in range(_RESAMPLES):
        weight = np.bincount(random.integers(count, size=count), minlength=count)[group]
        hits, alarms = np.bincount(level, weight * positive), np.bincount(level, weight * ~positive)
        if pairs := hits.sum() * alarms.sum():
            values.append((hits * (alarms.cumsum() - alarms / 2)).sum() / pairs)
    return np.array(values)


def percentile_interval(value: float, resampled: np.ndarray) -> Interval:
    return Interval(value, *np.quantile(resampled, [0.025, 0.975]).tolist())


def verdict_rates(flagged: np.ndarray, positive: np.ndarray) -> dict[str, float]:
    """`tpr` and `fpr` with their intervals, for whichever classes are present."""
    rates: dict[str, float] = {}
    for name, side in (("tpr", positive), ("fpr", ~positive)):
        if side.any():
            rates |= rate_interval(int(flagged[side].sum()), int(side.sum())).as_metrics(name)
    return rates


def _ranks(scores: np.ndarray) -> np.ndarray:
    """Only the order counts, and scikit-learn refuses an infinite score."""
    return np.unique(scores, return_inverse=True)[1]
