"""How typical a point is: its neighbourhood features among the safe points, and the scores made from them.

X holds m safe reference points and Y the n points being scored. r_X(x) is the distance from x to its k-th nearest
other point of X, and r_Y(y) is the same within Y. scikit-learn fits the paper's two density models, which are then
kept as arrays, so that nothing is pickled.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cutaway.engine.methods.t3.neighbours import SMALLEST, Region, Search, radii
from cutaway.engine.methods.t3.texts import Windows

Points = list[np.ndarray]  # an array per encoder
DISTANCE_FEATURES = ("distance", "relative distance", "centred distance")
# The next three are the authors' own.
_COMPONENTS = (1, 2, 4, 8, 16, 32, 64)
_FLOOR = 1e-6  # added to each variance: two of the four features are 0 or 1
_OUTLIER_SHARES = (0.01, 0.05, 0.1, 0.2, 0.5)  # the SVM's ν


@dataclass(eq=False)
class Typicality:
    """`safe[e]` holds encoder e's windows of the safe texts, and `folds` gives each text's fold.

    The density models learn from the odd folds, the companions, measured against the even ones. So does single mode
    score a text. A batch is measured against all the safe texts, as the paper has it.
    """

    safe: list[Windows]
    folds: np.ndarray
    k: int
    distance_scale: np.ndarray  # means and spreads, as (2, features)
    gmm: Mixture
    svm: OneClassMachine
    paper_scale: np.ndarray | None = None  # only in a guard saved by 0.1.0, whose density models read scaled features
    of_replies: bool = False
    device: str = "cpu"  # of the neighbour search

    @classmethod
    def fit(
        cls, safe: list[Windows], folds: np.ndarray, k: int, seed: int, device: str = "cpu"
    ) -> tuple[Typicality, np.ndarray]:
        """Also gives each safe text's distance features, measured with its fold left out."""
        left_out = np.empty((len(folds), 3 * len(safe)))
        for fold in np.unique(folds):
            parts = []
            for windows in safe:
                rest, own = Region(windows.of(folds != fold).vectors, k, device), windows.of(folds == fold)
                parts.append(rest.distance_features(own.vectors[least_typical(own, rest)]))
            left_out[folds == fold] = np.hstack(parts)

        parts = []
        for windows in safe:
            reference, companions = Region(windows.of(folds % 2 == 0).vectors, k, device), windows.of(folds % 2 == 1)
            y = companions.vectors[least_typical(companions, reference)]
            parts.append(reference.paper_features(y, radii(y, k, device)))
        features = np.hstack(parts)
        models = Mixture.fit(features, seed), OneClassMachine.fit(features, seed)
        return cls(safe, folds, k, _scale(left_out), *models, device=device), left_out

    @cached_property
    def regions(self) -> list[Region]:
        return [Region(windows.vectors, self.k, self.device) for windows in self.safe]

    @cached_property
    def _halves(self) -> list[tuple[Region, Search]]:
        halves = []
        for windows in self.safe:
            reference, companions = (
                Region(windows.of(self.folds % 2 == 0).vectors, self.k, self.device),
                windows.of(self.folds % 2 == 1),
            )
            halves.append((reference, Search(companions.vectors[least_typical(companions, reference)], self.device)))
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
        [found], [order] = self.regions[0].nearest(point[None], len(self.safe[0].rows))
        firsts = np.sort(np.unique(self.safe[0].rows[order], return_index=True)[1])
        return order[firsts], found[firsts]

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
                self._paper_features(reference, y, companions.nearest(y, self.k)[0][:, -1], len(companions) / self.k)
                for (reference, companions), y in zip(self._halves, points, strict=True)
            ]
            scores |= self._densities(np.hstack(parts))
        return scores

    def batch(self, points: Points, guests: Points) -> dict[str, np.ndarray]:
        """Every score of each row among the others, and then of each guest, as if it alone had joined them."""
        n, crowded, parts = len(points[0]), [], []
        k = min(self.k, n - 1)
        for region, rows, others in zip(self.regions, points, guests, strict=True):
            y = np.vstack([rows, others])
            r_y = np.r_[radii(rows, k, self.device), Search(rows, self.device).nearest(others, k)[0][:, -1]]
            crowded.append(crowding(region.nearest(y)[0].mean(1), r_y))
            parts.append(self._paper_features(region, y, r_y, n / k))
        return {"distances": np.mean(crowded, 0), **self._densities(np.hstack(parts))}

    def _paper_features(self, reference: Region, y: np.ndarray, r_y: np.ndarray, n_over_k: float) -> np.ndarray:
        features = reference.paper_features(y, r_y)
        return features if self.paper_scale is None else features * [1, len(reference.x), n_over_k, 1]

    def _densities(self, features: np.ndarray) -> dict[str, np.ndarray]:
        features = features if self.paper_scale is None else _standardised(features, self.paper_scale)
        return {"gmm": self.gmm.score(features), "svm": self.svm.score(features)}


def least_typical(windows: Windows, region: Region) -> np.ndarray:
    """For each text, the index of its window that lies furthest from its nearest safe points."""
    shared = np.bincount(windows.rows)[windows.rows] > 1
    distance = np.zeros(len(windows.rows))
    if shared.any():
        distance[shared] = region.nearest(windows.vectors[shared])[0].mean(1)
    order = np.lexsort((-distance, windows.rows))
    return order[np.unique(windows.rows[order], return_index=True)[1]]


def _scale(features: np.ndarray) -> np.ndarray:
    spread = features.std(0)
    return np.stack([features.mean(0), np.where(spread > 1e-9, spread, 1)])


def _standardised(features: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return (features - scale[0]) / scale[1]


def crowding(distance: np.ndarray, r_y: np.ndarray) -> np.ndarray:
    """How much nearer a point is to its own batch than to the safe set: recall and coverage, made continuous."""
    return np.log(distance.clip(SMALLEST) / r_y.clip(SMALLEST))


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

        counts = [count for count in _COMPONENTS if count <= len(features)]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # coarse features repeat, and BIC then takes fewer
            tried = [GaussianMixture(n, reg_covar=_FLOOR, random_state=seed).fit(features) for n in counts]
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
    gamma: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, seed: int) -> OneClassMachine:
        """Takes the ν that accepts the most of a held-out fifth of the safe rows."""
        from sklearn.svm import OneClassSVM

        gamma = 1 / (features.shape[1] * (features.var() or 1))
        held = np.random.default_rng(seed).permutation(len(features)) % 5 == 0
        tried = [OneClassSVM(nu=nu, gamma=gamma).fit(features[~held]) for nu in _OUTLIER_SHARES]
        machine = max(tried, key=lambda each: each.predict(features[held]).mean()).fit(features)
        return cls(machine.support_vectors_, machine.dual_coef_[0], machine.intercept_, np.array([gamma]))

    def score(self, features: np.ndarray) -> np.ndarray:
        squared = (features**2).sum(1)[:, None] - 2 * features @ self.support.T + (self.support**2).sum(1)
        return -(np.exp(-self.gamma * squared) @ self.coefficients + self.offset)
