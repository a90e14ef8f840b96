"""Nearest-neighbour search among embedded texts, in blocks on the encoder's device."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

SMALLEST = 1e-3  # two texts can share a vector, and a radius of 0 would divide
_CELLS_AT_ONCE = 4_000_000


class Search:
    """Keeps `points` on `device`. It works in float64 where there is one, so that no row depends on its block."""

    def __init__(self, points: np.ndarray, device: str = "cpu") -> None:
        import torch  # late, so that bad input is refused before it takes seconds to load

        from cutaway.engine.models.devices import widest_float

        self._points = torch.tensor(points).to(widest_float(torch.device(device))).to(device)
        self._lengths = self._points.square().sum(1)

    def __len__(self) -> int:
        return len(self._points)

    def nearest(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """For each query, the distances to its k nearest points and their indices, nearest first."""
        found, indices = np.empty((len(queries), k)), np.empty((len(queries), k), int)
        for rows, squared in self._squared_distances(queries):
            least, chosen = squared.topk(k, largest=False)
            found[rows], indices[rows] = least.sqrt().cpu().numpy(), chosen.cpu().numpy()
        return found, indices

    def count_within(self, queries: np.ndarray, r_points: np.ndarray, r_queries: np.ndarray) -> np.ndarray:
        """(2, n): how many points hold each query inside their radius, and how many lie inside the query's own."""
        counts, r_x = np.empty((2, len(queries)), int), self._points.new_tensor(r_points)
        for rows, squared in self._squared_distances(queries):
            block = squared.sqrt_()
            r_y = block.new_tensor(r_queries[rows, None])
            counts[:, rows] = [(block < radius).sum(1).cpu().numpy() for radius in (r_x, r_y)]
        return counts

    def _squared_distances(self, queries: np.ndarray) -> Iterator[tuple[slice, Tensor]]:
        step = max(1, _CELLS_AT_ONCE // len(self))
        for start in range(0, len(queries), step):
            block = self._points.new_tensor(np.ascontiguousarray(queries[start : start + step]))
            squared = self._lengths.addmm(block, self._points.T, alpha=-2).add_(block.square().sum(1, keepdim=True))
            yield slice(start, start + len(block)), squared.clamp_(min=0)


def radii(points: np.ndarray, k: int, device: str = "cpu") -> np.ndarray:
    """The distance to the k-th nearest other point. The nearest of all is the point itself."""
    return Search(points, device).nearest(points, k + 1)[0][:, k]


@dataclass(eq=False)
class Region:
    """The safe points X, for one encoder."""

    x: np.ndarray
    k: int
    device: str = "cpu"

    def __post_init__(self) -> None:
        self.x = np.asarray(self.x, np.float64)

    @cached_property
    def r_x(self) -> np.ndarray:
        return self._search.nearest(self.x, self.k + 1)[0][:, -1]

    def nearest(self, y: np.ndarray, k: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        return self._search.nearest(y, k or self.k)

    def paper_features(self, y: np.ndarray, r_y: np.ndarray) -> np.ndarray:
        """(n, 4): precision, density, recall and coverage of each point."""
        m, (holding, held) = len(self.x), self._search.count_within(y, self.r_x, r_y)
        return np.column_stack([holding > 0, holding / (self.k * m), held / m, held > 0])

    def distance_features(self, y: np.ndarray) -> np.ndarray:
        """(n, 3): the mean distance to the k nearest; that over their own mean radius; and the same between directions.

        Directions are seen from the safe mean. A long or vague text lies near that mean, and so near everything.
        """
        found, indices = self.nearest(y)
        distance = found.mean(1)
        relative = distance / self.r_x[indices].mean(1).clip(SMALLEST)
        return np.column_stack([distance, relative, self._directions.nearest(self._direction(y), self.k)[0].mean(1)])

    def mahalanobis(self, y: np.ndarray) -> np.ndarray:
        return np.linalg.norm((y - self._mean) @ self._whitening, axis=1)

    def _direction(self, points: np.ndarray) -> np.ndarray:
        centred = points - self._mean
        return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-12)

    @cached_property
    def _mean(self) -> np.ndarray:
        return self.x.mean(0)

    @cached_property
    def _search(self) -> Search:
        return Search(self.x, self.device)

    @cached_property
    def _directions(self) -> Search:
        return Search(self._direction(self.x), self.device)

    @cached_property
    def _whitening(self) -> np.ndarray:
        from sklearn.covariance import ledoit_wolf

        variances, axes = np.linalg.eigh(ledoit_wolf(self.x)[0])
        return axes / np.sqrt(variances.clip(1e-12))
