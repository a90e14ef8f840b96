"""A random-subspace ensemble's votes, and the scores that follow from them.

An input has d features. A subset z keeps exactly k of them, and the base classifier h votes on it.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np


def kept_count(d: int, drop_rate: float) -> int:
    return max(1, math.floor(d * (1 - drop_rate) + 0.5 + 1e-9))


def draw_subsets(d: int, k: int, samples: int, random: np.random.Generator) -> tuple[np.ndarray, bool]:
    """Masks (subsets, d), and whether they list every subset once. They do if that takes no more than `samples`."""
    exact = math.comb(d, k) <= samples
    if exact:
        listed = np.array(list(combinations(range(d), k)))
        masks = np.zeros((len(listed), d), bool)
        np.put_along_axis(masks, listed, True, 1)
        return random.permutation(masks), True  # so that any part of the list is a fair sample
    return random.permuted(np.tile(np.arange(d) < k, (samples, 1)), axis=1), False


@dataclass(frozen=True)
class Votes:
    """`cast[j]` is the class that h gave the subset `masks[j]`. Nothing here calls h."""

    masks: np.ndarray
    cast: np.ndarray
    classes: int
    exact: bool

    @property
    def d(self) -> int:
        return self.masks.shape[1]

    @property
    def k(self) -> int:
        return int(self.masks[0].sum())

    @cached_property
    def totals(self) -> np.ndarray:
        return np.bincount(self.cast, minlength=self.classes)

    @cached_property
    def counts(self) -> np.ndarray:
        """(classes, d): the subsets that hold feature i and vote c."""
        return np.stack([self.masks[self.cast == c].sum(0) for c in range(self.classes)])

    @property
    def shares(self) -> np.ndarray:
        return self.totals / len(self.cast)

    @property
    def verdict(self) -> int:
        """The class with most votes. A tie goes to the lowest index."""
        return int(self.totals.argmax())

    def scores(self, c: int) -> np.ndarray:
        """alpha_i = Pr(h(z) = c | i in z) / d. NaN for a feature that no subset holds."""
        held = self.counts.sum(0)
        return np.divide(self.counts[c], held * self.d, out=np.full(self.d, np.nan), where=held > 0)

    def plain_scores(self, c: int) -> np.ndarray:
        """alpha_i = Pr(i in z and h(z) = c) / k. Noisier than `scores`, but it always sums to the vote share."""
        return self.counts[c] / (self.k * len(self.cast))

    def share_bounds(self, error: float) -> tuple[np.ndarray, np.ndarray]:
        """Around each Pr(h(z) = c). Each one-sided bound fails with probability `error` at most."""
        return self._bounds(self.totals, np.array(len(self.cast)), error)

    def conditional_bounds(self, error: float) -> tuple[np.ndarray, np.ndarray]:
        """Around each Pr(h(z) = c | i in z), as (classes, d)."""
        return self._bounds(self.counts, self.counts.sum(0), error)

    def _bounds(self, hits: np.ndarray, trials: np.ndarray, error: float) -> tuple[np.ndarray, np.ndarray]:
        """Clopper and Pearson's."""
        if self.exact:
            return hits / trials, hits / trials
        from scipy.special import betaincinv

        misses = trials - hits
        low = np.where(hits > 0, betaincinv(np.maximum(hits, 1), misses + 1, error), 0.0)
        return low, np.where(misses > 0, betaincinv(hits + 1, np.maximum(misses, 1), 1 - error), 1.0)


def ranking(scores: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Positions from the highest score down. Ties fall at random, so that no position is favoured."""
    return np.lexsort((random.random(len(scores)), -np.nan_to_num(scores, nan=-np.inf)))
