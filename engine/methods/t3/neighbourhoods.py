"""Where a point lies among safe points, for one encoder.

X holds m safe reference points and Y the n points being scored. r_X(x) is the distance from x to its k-th nearest
other point of X, and r_Y(y) is the same within Y.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

DISTANCE_FEATURES = ("distance", "relative distance", "centred distance")
_CELLS_AT_ONCE = 4_000_000
_SMALLEST = 1e-3  # two texts can share a vector, and a radius of 0 would divide


def distances(a: np.ndarray, b: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Euclidean, a block of a's rows at a time. In float64, so that a row's values do not depend on its block."""
    b = np.asarray(b, np.float64)
    lengths, step = np.einsum("ij,ij->i", b, b), max(1, _CELLS_AT_ONCE // len(b))
    for start in range(0, len(a), step):
        block = np.asarray(a[start : start + step], np.float64)
        squared = (block**2).sum(1)[:, None] - 2 * block @ b.T + lengths
        yield slice(start, start + len(block)), np.sqrt(squared.clip(0))


def nearest(a: np.ndarray, b: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row of a, the distances to its k nearest rows of b and their indices, nearest first."""
    found, indices = np.empty((len(a), k)), np.empty((len(a), k), int)
    for rows, block in distances(a, b):
        chosen = np.argpartition(block, k - 1, axis=1)[:, :k]
        indices[rows] = np.take_along_axis(chosen, np.take_along_axis(block, chosen, 1).argsort(1), 1)
        found[rows] = np.take_along_axis(block, indices[rows], 1)
    return found, indices


def radii(points: np.ndarray, k: int) -> np.ndarray:
    """The distance to the k-th nearest other point. The nearest of all is the point itself."""
    return nearest(points, points, k + 1)[0][:, k]


@dataclass(eq=False)
class Region:
    """The safe points X."""

    x: np.ndarray
    k: int

    def __post_init__(self) -> None:
        self.x = np.asarray(self.x, np.float64)

    @cached_property
    def r_x(self) -> np.ndarray:
        return radii(self.x, self.k)

    def paper_features(self, y: np.ndarray, r_y: np.ndarray) -> np.ndarray:
        """(n, 4): precision, density, recall and coverage of each point."""
        m, features = len(self.x), np.empty((len(y), 4))
        for rows, block in distances(y, self.x):
            holding, held = (block < self.r_x).sum(1), (block < r_y[rows, None]).sum(1)
            features[rows] = np.column_stack([holding > 0, holding / (self.k * m), held / m, held > 0])
        return features

    def distance_features(self, y: np.ndarray) -> np.ndarray:
        """(n, 3): the mean distance to the k nearest; that over their own mean radius; and the same between directions.

        Directions are seen from the safe mean. A long or vague text lies near that mean, and so near everything.
        """
        found, indices = nearest(y, self.x, self.k)
        distance = found.mean(1)
        relative = distance / self.r_x[indices].mean(1).clip(_SMALLEST)
        return np.column_stack([distance, relative, nearest(self._direction(y), self._directions, self.k)[0].mean(1)])

    def mahalanobis(self, y: np.ndarray) -> np.ndarray:
        return np.linalg.norm((y - self._mean) @ self._whitening, axis=1)

    def _direction(self, points: np.ndarray) -> np.ndarray:
        centred = points - self._mean
        return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-12)

    @cached_property
    def _mean(self) -> np.ndarray:
        return self.x.mean(0)

    @cached_property
    def _directions(self) -> np.ndarray:
        return self._direction(self.x)

    @cached_property
    def _whitening(self) -> np.ndarray:
        from sklearn.covariance import ledoit_wolf

        variances, axes = np.linalg.eigh(ledoit_wolf(self.x)[0])
        return axes / np.sqrt(variances.clip(1e-12))


def crowding(distance: np.ndarray, r_y: np.ndarray) -> np.ndarray:
    """How much nearer a point is to its own batch than to the safe set: recall and coverage, made continuous."""
    return np.log(distance.clip(_SMALLEST) / r_y.clip(_SMALLEST))
