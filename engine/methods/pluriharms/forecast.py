"""One person's ratings, predicted from a few of their own and from what a crowd of others gave.

A person is the consensus plus a random linear function of the item: y = m + Φ w + e, with w ~ N(0, I). That is a
Gaussian process with the covariance K = Φ Φ′. The two settings differ in where m and Φ come from.
"""

from dataclasses import dataclass, replace

import numpy as np

from cutaway.engine.methods.pluriharms.ratings import mean_of

_NOISE_OVER_VARIANCE = 1.3  # a covariance estimated from few people needs a wide margin
_STRETCHES = np.linspace(1, 2, 21)
_MOST_TO_CALIBRATE = (30, 100)  # raters, and ratings of each


@dataclass(frozen=True)
class Crowd:
    consensus: np.ndarray  # m (items,)
    basis: np.ndarray  # Φ (items, d)
    noise: float  # var(e)
    stretch: float = 1.0

    def predict(self, shots: np.ndarray, ratings: np.ndarray) -> np.ndarray:
        """A rating for every item: m + K_ts (K_ss + noise I)⁻¹ (y_s − m_s), moved to the median."""
        weights = self._gain(shots) @ (ratings - self.consensus[shots])
        return _stretched(self.consensus + self.basis @ weights, self.stretch)

    def most_informative(self, shots: np.ndarray, candidates: np.ndarray) -> int:
        """The item whose rating would remove the most uncertainty about all the others."""
        left = np.eye(self.basis.shape[1]) - self._gain(shots) @ self.basis[shots]  # the covariance of w
        reach = self.basis[candidates] @ left
        removed = (reach @ (self.basis.T @ self.basis) * reach).sum(1)
        return int(candidates[np.argmax(removed / ((reach * self.basis[candidates]).sum(1) + self.noise))])

    def calibrated(self, values: np.ndarray, unseen: np.ndarray) -> "Crowd":
        """Ratings pile up at the ends of the scale, so their median lies further out than their mean.

        This finds how far, on the crowd's own `values`. `unseen` is each item's consensus as if it were a test item.
        """
        means, truths = [], []
        for row in values[: _MOST_TO_CALIBRATE[0]]:
            own = np.flatnonzero(np.isfinite(row))[: _MOST_TO_CALIBRATE[1]]
            precision = np.linalg.inv(self.basis[own] @ self.basis[own].T + self.noise * np.eye(len(own)))
            deviation = row[own] - self.consensus[own]
            means.append(unseen[own] + deviation - precision @ deviation / np.diag(precision))  # leave one out
            truths.append(row[own])
        mean, truth = np.concatenate(means), np.concatenate(truths)
        return replace(self, stretch=min(_STRETCHES, key=lambda s: np.abs(_stretched(mean, s) - truth).sum()))

    def _gain(self, shots: np.ndarray) -> np.ndarray:
        seen = self.basis[shots]
        if len(shots) < seen.shape[1]:
            return np.linalg.solve(seen @ seen.T + self.noise * np.eye(len(shots)), seen).T
        return np.linalg.solve(seen.T @ seen + self.noise * np.eye(seen.shape[1]), seen.T)


def crowd_for_new_rater(values: np.ndarray) -> Crowd:
    """From others' ratings of the same items: their means, and their deviations (0 if blank) as the basis."""
    consensus = item_means(values)
    deviations = values - consensus
    variance = max(float(mean_of(deviations**2, empty=0)), 1e-3)
    # Few people, or few shared items, give a rough covariance. A level and a slope per person steady it.
    line = np.column_stack([np.ones(len(consensus)), 2 * (consensus - consensus.mean())]) * np.sqrt(variance / 4)
    stretch = Crowd(consensus, line, variance).calibrated(values, consensus).stretch
    basis = np.column_stack([np.nan_to_num(deviations).T / np.sqrt(len(values)), line])
    if basis.shape[1] > len(basis):  # the same covariance, with no more columns than items
        basis = np.linalg.qr(basis.T).R.T
    return Crowd(consensus, basis, _NOISE_OVER_VARIANCE * variance, stretch)


def item_means(values: np.ndarray) -> np.ndarray:
    """Net of who happened to rate each item. An item that nobody rated gets the overall mean."""
    overall = float(mean_of(values, empty=0.5))
    leniency = np.nansum(values - mean_of(values, 0), 1) / (np.isfinite(values).sum(1) + 1)
    return mean_of(values - leniency[:, None], 0, overall)


def _stretched(mean: np.ndarray, stretch: float) -> np.ndarray:
    return (0.5 + stretch * (mean - 0.5)).clip(0, 1)
