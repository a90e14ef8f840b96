"""One person's ratings, predicted from a few of their own and from what a crowd of others gave.

A person is the consensus plus a random linear function of the item: y = m + Φ w + e, with w ~ N(0, I). That is a
Gaussian process with the covariance K = Φ Φ′. The two settings differ in where m and Φ come from.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from cutaway.engine.methods.pluriharms.agreement import mean_of

_NOISE_OVER_VARIANCE = 1.3  # a covariance estimated from few people needs a wide margin
_STRETCHES = np.linspace(1, 2, 21)
_MOST_TO_CALIBRATE = (30, 100)  # raters, and ratings of each
_TEXT_COMPONENTS = 128
_MOST_COVARYING = 300
_EVIDENCE_STEPS = 20


@dataclass(frozen=True)
class Crowd:
    """The model behind `PluriHarms`, on ratings from 0 to 1. `shots` are the positions of the items that one rated."""

    consensus: np.ndarray  # m (items,)
    basis: np.ndarray  # Φ (items, d)
    noise: float  # var(e)
    stretch: float = 1.0

    @classmethod
    def of_rated_items(cls, values: np.ndarray) -> "Crowd":
        """From others' ratings of the same items: their means, and their deviations (0 if blank) as the basis."""
        consensus = item_means(values)
        deviations = values - consensus
        variance = max(float(mean_of(deviations**2, empty=0)), 1e-3)
        # Few people, or few shared items, give a rough covariance. A level and a slope per person steady it.
        line = np.column_stack([np.ones(len(consensus)), 2 * (consensus - consensus.mean())]) * np.sqrt(variance / 4)
        stretch = cls(consensus, line, variance).calibrated(values, consensus).stretch
        basis = np.column_stack([np.nan_to_num(deviations).T / np.sqrt(len(values)), line])
        if basis.shape[1] > len(basis):  # the same covariance, with no more columns than items
            basis = np.linalg.qr(basis.T).R.T
        return cls(consensus, basis, _NOISE_OVER_VARIANCE * variance, stretch)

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


def item_means(values: np.ndarray) -> np.ndarray:
    """Net of who happened to rate each item. An item that nobody rated gets the overall mean."""
    overall = float(mean_of(values, empty=0.5))
    leniency = np.nansum(values - mean_of(values, 0), 1) / (np.isfinite(values).sum(1) + 1)
    return mean_of(values - leniency[:, None], 0, overall)


def _stretched(mean: np.ndarray, stretch: float) -> np.ndarray:
    return (0.5 + stretch * (mean - 0.5)).clip(0, 1)


def text_block(embeddings: np.ndarray) -> np.ndarray:
    """The leading principal components. An empty text gets the mean."""
    centred = np.nan_to_num(embeddings - mean_of(embeddings, 0, 0))
    return centred @ np.linalg.svd(centred, full_matrices=False)[2][:_TEXT_COMPONENTS].T


def crowd_for_new_prompts(values: np.ndarray, features: np.ndarray, text: np.ndarray) -> Crowd:
    """`values` is NaN for every test item. `features` and `text` have a row per item, and may have no columns."""
    rated = np.isfinite(values).any(0)
    means = item_means(values)
    if rated.sum() < 3:
        return Crowd(means, np.ones((len(means), 1)), 1.0)
    relevant = features * _relevance(features[rated], means[rated])
    blocks = [_unit(block) for block in (relevant, features, text) if block.any()]
    unseen = bayesian_ridge(blocks, means, rated)
    consensus = np.where(rated, means, unseen)
    # People differ in their level, in how far they follow the consensus, and in what they mind.
    parts = [np.ones((len(means), 1)), (consensus - consensus[rated].mean())[:, None], *blocks]
    weights, noise = _covariance_weights(values - consensus, parts, np.flatnonzero(rated)[:_MOST_COVARYING])
    basis = np.hstack([part * np.sqrt(weight) for part, weight in zip(parts, weights, strict=True)])
    return Crowd(consensus, basis[:, basis.any(0)], noise).calibrated(values, unseen)


def bayesian_ridge(blocks: Sequence[np.ndarray], y: np.ndarray, rated: np.ndarray) -> np.ndarray:
    """A prediction for every item, leaving each rated one out of its own.

    Each block of columns has its own penalty, set by MacKay's updates to maximise the evidence.
    """
    centre = y[rated].mean()
    target = y[rated] - centre
    if not blocks or target.var() < 1e-12:
        return np.full(len(y), centre)
    x = np.hstack(list(blocks))
    x = x - x[rated].mean(0)
    block = np.repeat(np.arange(len(blocks)), [each.shape[1] for each in blocks])
    seen, floor = x[rated], 1e-4 * target.var()
    gram, scales, noise = seen.T @ seen, np.full(len(blocks), target.var() / len(blocks)), target.var() / 2
    for _ in range(_EVIDENCE_STEPS):
        inverse = np.linalg.inv(gram + np.diag(noise / scales[block]))
        weights = inverse @ (seen.T @ target)
        determined = np.bincount(block, (inverse * gram).sum(1))
        scales = np.maximum(np.bincount(block, weights**2) / np.maximum(determined, 1e-9), floor)
        noise = max(((target - seen @ weights) ** 2).sum() / max(len(target) - 1 - determined.sum(), 1), 100 * floor)
    predicted = x @ weights
    leverage = np.minimum((seen @ inverse * seen).sum(1) + 1 / len(target), 0.999)
    predicted[rated] = target - (target - predicted[rated]) / (1 - leverage)
    return centre + predicted


def _relevance(features: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each feature's squared correlation with the consensus, so that a few strong ones are not drowned by the rest."""
    spread = features.std(0) * y.std()
    return ((features - features.mean(0)).T @ (y - y.mean()) / len(y) / np.where(spread > 1e-12, spread, np.inf)) ** 2


def _covariance_weights(
    deviations: np.ndarray, parts: Sequence[np.ndarray], items: np.ndarray
) -> tuple[np.ndarray, float]:
    """The mix of the parts' kernels that best matches how one person's deviations on two items go together."""
    present, filled = np.isfinite(deviations[:, items]).astype(float), np.nan_to_num(deviations[:, items])
    pairs = np.triu_indices(len(items), 1)
    root = np.sqrt((present.T @ present)[pairs])
    kernels = [part[items] @ part[items].T for part in parts]
    design = np.column_stack([kernel[pairs] * root for kernel in kernels])
    weights = nnls(design, (filled.T @ filled)[pairs] / np.maximum(root, 1))[0]
    total = max(float(mean_of(deviations**2, empty=0)), 1e-3)
    return weights, max(total - weights @ [np.diag(kernel).mean() for kernel in kernels], total / 4)


def _unit(block: np.ndarray) -> np.ndarray:
    return block / np.sqrt((block**2).sum(1).mean())
