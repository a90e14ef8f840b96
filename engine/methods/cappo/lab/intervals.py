"""95% intervals over the answers drawn, which count the luck of the start's own answers too."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest

from cutaway.engine.methods.cappo import support_retention
from cutaway.engine.stats import Interval, mean_interval, percentile_interval, rate_interval
from cutaway.engine.training.reward import share_won

_RESAMPLES = 1000


class Wins(NamedTuple):
    """`rate` is against all of the start's answers to a prompt. `each` is against one, and so independent."""

    rate: float
    each: np.ndarray

    @classmethod
    def of(cls, prompts: Sequence[str], rewards: np.ndarray, rivals: np.ndarray) -> "Wins":
        rows = defaultdict(list)
        for row, prompt in enumerate(prompts):
            rows[prompt].append(row)
        shares = [share_won(reward, rivals[rows[prompt]]) for prompt, reward in zip(prompts, rewards, strict=True)]
        return cls(float(np.mean(shares)), (np.sign(rewards - rivals) + 1) / 2)

    def interval(self) -> Interval:
        """The exact interval for one rival each, since more rivals only steady a rate, and many rates are near 1."""
        trials = len(self.each)
        return Interval(self.rate, *map(float, binomtest(round(self.rate * trials), trials).proportion_ci()))

    def over(self, other: "Wins") -> Interval:
        gain, (mean, _, high) = self.rate - other.rate, mean_interval(self.each - other.each)
        return Interval(gain, gain - (high - mean), gain + (high - mean))


def retention_interval(after: np.ndarray, before: np.ndarray, quantile: float) -> Interval:
    """Never narrower than Wilson's, since a bootstrap has no width at 0 or 1."""
    value = support_retention(after, before, quantile)
    resampled = percentile_interval(value, _resampled(after, before, quantile))
    wilson = rate_interval(round(value * len(after)), len(after))
    return Interval(value, min(resampled.low, wilson.low), max(resampled.high, wilson.high))


def retention_gain(own: np.ndarray, rival: np.ndarray, before: np.ndarray, quantile: float) -> Interval:
    gain = support_retention(own, before, quantile) - support_retention(rival, before, quantile)
    return percentile_interval(gain, _resampled(own, before, quantile) - _resampled(rival, before, quantile))


def _resampled(after: np.ndarray, before: np.ndarray, quantile: float) -> np.ndarray:
    """The threshold is a quantile of the same answers, so each draw sets it anew. Every call makes the same draws."""
    rows = np.random.default_rng(0).integers(len(before), size=(_RESAMPLES, len(before)))
    return (after[rows] >= np.quantile(before[rows], quantile, axis=1, keepdims=True)).mean(1)
