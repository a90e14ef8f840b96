"""How typical a point is: its neighbourhood features among the safe points, and the scores made from them.

X holds m safe reference points and Y the n points being scored. r_X(x) is the distance from x to its k-th nearest
other point of X, and r_Y(y) is the same within Y. scikit-learn fits the paper's two density models, which are then
kept as arrays, so that nothing is pickled.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cutaway.engine.methods.t3.texts import Windows

Points = list[np.ndarray]  # an array per encoder
DISTANCE_FEATURES = ("distance", "relative distance", "centred distance")
_CELLS_AT_ONCE = 4_000_000
_SMALLEST = 1e-3  # two texts can share a vector, and a radius of 0 would divide
_MOST_COMPONENTS = 8
_ROWS_PER_COMPONENT = 20
_FLOOR = 1e-2  # added to each variance: two of the four features are 0 or 1


@dataclass(eq=False)
class Typicality:
    """`safe[e]` holds encoder e's windows of the safe texts, and `folds` gives each text's fold.

    The even folds are the paper's reference X, and the odd ones its companions C.
    """

    safe: list[Windows]
    folds: np.ndarray
    k: int
    distance_scale: np.ndarray  # means and spreads, as (2, features)
    paper_scale: np.ndarray
    gmm: Mixture
    svm: OneClassMachine
    of_replies: bool = False

    @classmethod
    def fit(cls, safe: list[Windows], folds: np.ndarray, k: int, seed: int) -> tuple[Typicality, np.ndarray]:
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

    def feature_table(self, values: np.ndarray, safe_values: np.ndarray) -> pd.DataFrame:
        """One point's distance features, beside the standardised range that holds 90% of the safe texts'."""
        low, high = np.quantile(self.standardised(safe_values), [0.05, 0.95], axis=0)
        own = {
            "feature": DISTANCE_FEATURES * len(self.safe),
            "value": values,
            "standardised": self.standardised(values),
        }
        return pd.DataFrame({**own, "safe_low": low, "safe_high": high})

    def nearest_windows(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By the first encoder: each safe text's nearest window and its distance, nearest first."""
        [(_, block)] = distances(point[None], self.safe[0].vectors)
        order = block[0].argsort(kind="stable")
        windows = order[np.sort(np.unique(self.safe[0].rows[order], return_index=True)[1])]
        return windows, block[0, windows]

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
    """The safe points X, for one encoder."""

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


@dataclass(frozen=True)
class Mixture:
    """Gaussians, as many as BIC asks for. The score is the negative log-likelihood."""

    weights: np.ndarray
    means: np.ndarray
    whitenings: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, seed: int) -> Mixture:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        most = int(np.clip(len(features) // _ROWS_PER_COMPONENT, 1, _MOST_COMPONENTS))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # coarse features repeat, and BIC then takes fewer
            tried = [GaussianMixture(n + 1, reg_covar=_FLOOR, random_state=seed).fit(features) for n in range(most)]
        best = min(tried, key=lambda mixture: mixture.bic(features))
        return cls(best.weights_, best.means_, best.precisions_cholesky_)

    def score(self, features: np.ndarray) -> np.ndarray:
        white = np.einsum("ncd,cde->nce", features[:, None] - self.means, self.whitenings)
        scale = np.log(np.einsum("cdd->cd", self.whitenings)).sum(1) - features.shape[1] * np.log(2 * np.pi) / 2
        return -np.logaddexp.reduce(np.log(self.weights) + scale - (white**2).sum(2) / 2, axis=1)


@dataclass(frozen=True)
class OneClassMachine:
    """A one-class support vector machine with an RBF kernel. The score is minus its decision value."""

    support: np.ndarray
    coefficients: np.ndarray
    offset: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, seed: int) -> OneClassMachine:
        from sklearn.svm import OneClassSVM

        machine = OneClassSVM(nu=0.1, gamma="auto").fit(features)
        return cls(machine.support_vectors_, machine.dual_coef_[0], machine.intercept_)

    def score(self, features: np.ndarray) -> np.ndarray:
        squared = (features**2).sum(1)[:, None] - 2 * features @ self.support.T + (self.support**2).sum(1)
        return -(np.exp(-squared / features.shape[1]) @ self.coefficients + self.offset)
