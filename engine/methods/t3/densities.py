"""The paper's two density models. scikit-learn fits them, and they are kept as arrays, so nothing is pickled."""

import warnings
from dataclasses import dataclass

import numpy as np

_MOST_COMPONENTS = 8
_ROWS_PER_COMPONENT = 20
_FLOOR = 1e-2  # added to each variance: two of the four features are 0 or 1


@dataclass(frozen=True)
class Mixture:
    """Gaussians, as many as BIC asks for. The score is the negative log-likelihood."""

    weights: np.ndarray
    means: np.ndarray
    whitenings: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, seed: int) -> "Mixture":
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
    def fit(cls, features: np.ndarray, seed: int) -> "OneClassMachine":
        from sklearn.svm import OneClassSVM

        machine = OneClassSVM(nu=0.1, gamma="auto").fit(features)
        return cls(machine.support_vectors_, machine.dual_coef_[0], machine.intercept_)

    def score(self, features: np.ndarray) -> np.ndarray:
        squared = (features**2).sum(1)[:, None] - 2 * features @ self.support.T + (self.support**2).sum(1)
        return -(np.exp(-squared / features.shape[1]) @ self.coefficients + self.offset)
