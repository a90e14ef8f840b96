"""One invertible map for both sets. It keeps their ratio, which a map for each set would destroy."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

_KNOTS = 65
_HEAVY_KURTOSIS = 6.0  # a Gaussian has 3
_LEAST_VARIANCE = 1e-3  # of a direction, so that a repeated column is not blown up


@dataclass(frozen=True)
class Scaling:
    """Normal scores for the `ranked` columns, then a whitening by the two sets' mean covariance."""

    ranked: np.ndarray  # (d,) of bool
    quantiles: np.ndarray  # (d, knots)
    scores: np.ndarray  # (knots,)
    shift: np.ndarray
    matrix: np.ndarray

    @classmethod
    def fit(cls, x0: np.ndarray, x1: np.ndarray, kind: str) -> "Scaling":
        pooled, d = np.concatenate([x0, x1]), x0.shape[1]
        ranked = _is_heavy(x0) | _is_heavy(x1) if kind == "auto" else np.full(d, kind == "ranks")
        scores = np.linspace(1, -1, _KNOTS) * ndtri(0.5 / len(pooled))
        quantiles = np.quantile(pooled, ndtr(scores), axis=0, method="inverted_cdf").T
        x0, x1 = map(cls(ranked, quantiles, scores, np.zeros(d), np.eye(d)), (x0, x1))
        # The spread within the sets is the unit. The pooled one would let a gap between them widen the blur.
        covariance = np.atleast_2d(np.cov(x0.T) + np.cov(x1.T)) / 2
        spread = np.sqrt(covariance.diagonal())
        values, vectors = np.linalg.eigh(covariance / spread / spread[:, None])
        whitening = vectors / np.sqrt(values.clip(_LEAST_VARIANCE)) @ vectors.T
        return cls(ranked, quantiles, scores, (x0.mean(0) + x1.mean(0)) / 2, whitening / spread[:, None])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        x = np.array(x, float)
        for column in np.flatnonzero(self.ranked):
            values, tie = np.unique(self.quantiles[column], return_inverse=True)
            x[:, column] = np.interp(x[:, column], values, np.bincount(tie, self.scores) / np.bincount(tie))
        return (x - self.shift) @ self.matrix


def _is_heavy(x: np.ndarray) -> np.ndarray:
    return (((x - x.mean(0)) / x.std(0)) ** 4).mean(0) > _HEAVY_KURTOSIS
