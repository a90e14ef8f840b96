"""95% intervals."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple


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
    z = statistics.NormalDist().inv_cdf(0.975)
    centre = (hits + z**2 / 2) / (trials + z**2)
    half = z * math.sqrt(hits * (trials - hits) / trials + z**2 / 4) / (trials + z**2)
    return Interval(hits / trials, max(0.0, centre - half), min(1.0, centre + half))
