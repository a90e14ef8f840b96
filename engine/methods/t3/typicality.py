"""Scores from the neighbourhood features of several encoders. A `Points` list holds an array per encoder."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cutaway.engine.methods.t3.densities import Mixture, OneClassMachine
from cutaway.engine.methods.t3.neighbourhoods import Region, crowding, nearest, radii
from cutaway.engine.methods.t3.reading import Windows

Points = list[np.ndarray]
FOLDS = 6  # the even ones are the paper's reference X, and the odd ones its companions C


@dataclass(eq=False)
class Typicality:
    """`safe[e]` holds encoder e's windows of the safe texts, and `folds` gives each text's fold."""

    safe: list[Windows]
    folds: np.ndarray
    k: int
    distance_scale: np.ndarray  # means and spreads, as (2, features)
    paper_scale: np.ndarray
    gmm: Mixture
    svm: OneClassMachine
    of_replies: bool = False

    @classmethod
    def fit(cls, safe: list[Windows], folds: np.ndarray, k: int, seed: int) -> tuple["Typicality", np.ndarray]:
        """Also gives each safe text's distance features, measured with its fold left out."""
        left_out = np.empty((len(folds), 3 * len(safe)))
        for fold in np.unique(folds):
            parts = []
            for windows in safe:
                rest, own = Region(windows.of(folds != fold).vectors, k), windows.of(folds == fold)
                parts.append(rest.distance_features(own.vectors[least_typical(own, rest)]))
            left_out[folds == fold] = np.hstack(parts)

        parts = []
        for windows in safe:
            reference, companions = Region(windows.of(folds % 2 == 0).vectors, k), windows.of(folds % 2 == 1)
            y = companions.vectors[least_typical(companions, reference)]
            parts.append(_paper_features(reference, y, radii(y, k), len(y) / k))
        features = np.hstack(parts)
        scale = _scale(features)
        standard = _standardised(features, scale)
        models = Mixture.fit(standard, seed), OneClassMachine.fit(standard, seed)
        return cls(safe, folds, k, _scale(left_out), scale, *models), left_out

    @cached_property
    def regions(self) -> list[Region]:
        return [Region(windows.vectors, self.k) for windows in self.safe]

    @cached_property
    def _halves(self) -> list[tuple[Region, np.ndarray]]:
        halves = []
        for windows in self.safe:
            reference, companions = (
                Region(windows.of(self.folds % 2 == 0).vectors, self.k),
                windows.of(self.folds % 2 == 1),
            )
            halves.append((reference, companions.vectors[least_typical(companions, reference)].astype(np.float64)))
        return halves

    def points(self, read: list[Windows]) -> Points:
        """Each text as its least typical window."""
        return [w.vectors[least_typical(w, region)] for w, region in zip(read, self.regions, strict=True)]

    def distance_features(self, points: Points) -> np.ndarray:
        return np.hstack([region.distance_features(y) for region, y in zip(self.regions, points, strict=True)])

    def standardised(self, distance_features: np.ndarray) -> np.ndarray:
        return _standardised(distance_features, self.distance_scale)

    def combined(self, distance_features: np.ndarray) -> np.ndarray:
        """A reply's windows overlap and have one length, so there the other two features only blur the first."""
        standard = self.standardised(distance_features)
        return (standard[:, 0::3] if self.of_replies else standard).mean(1)

    def single(self, points: Points, *, with_others: bool = True) -> dict[str, np.ndarray]:
        """Every score of each row on its own, with the two baselines. r_Y is measured among the stored companions."""
        features = self.distance_features(points)
        scores = {"distances": self.combined(features), "knn": features[:, 0::3].mean(1)}
        if with_others:
            scores["mahalanobis"] = np.mean([r.mahalanobis(y) for r, y in zip(self.regions, points, strict=True)], 0)
            parts = [
                _paper_features(reference, y, nearest(y, companions, self.k)[0][:, -1], len(companions) / self.k)
                for (reference, companions), y in zip(self._halves, points, strict=True)
            ]
            scores |= self._densities(np.hstack(parts))
        return scores

    def batch(self, points: Points) -> dict[str, np.ndarray]:
        """Every score of each row among the others: r_Y is measured within `points`."""
        n, crowded, parts = len(points[0]), [], []
        k = min(self.k, n - 1)
        for region, (reference, _), y in zip(self.regions, self._halves, points, strict=True):
            r_y = radii(y, k)
            crowded.append(crowding(nearest(y, region.x, self.k)[0].mean(1), r_y))
            parts.append(_paper_features(reference, y, r_y, n / k))
        return {"distances": np.mean(crowded, 0), **self._densities(np.hstack(parts))}

    def _densities(self, features: np.ndarray) -> dict[str, np.ndarray]:
        standard = _standardised(features, self.paper_scale)
        return {"gmm": self.gmm.score(standard), "svm": self.svm.score(standard)}


def least_typical(windows: Windows, region: Region) -> np.ndarray:
    """For each text, the index of its window that lies furthest from its nearest safe points."""
    shared = np.bincount(windows.rows)[windows.rows] > 1
    distance = np.zeros(len(windows.rows))
    if shared.any():
        distance[shared] = nearest(windows.vectors[shared], region.x, region.k)[0].mean(1)
    order = np.lexsort((-distance, windows.rows))
    return order[np.unique(windows.rows[order], return_index=True)[1]]


def _paper_features(reference: Region, y: np.ndarray, r_y: np.ndarray, n_over_k: float) -> np.ndarray:
    """Density and recall are scaled so that each has a mean of 1 on safe text, whatever the sizes."""
    return reference.paper_features(y, r_y) * [1, len(reference.x), n_over_k, 1]


def _scale(features: np.ndarray) -> np.ndarray:
    spread = features.std(0)
    return np.stack([features.mean(0), np.where(spread > 1e-9, spread, 1)])


def _standardised(features: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return (features - scale[0]) / scale[1]
