"""The classifiers. scikit-learn fits them; plain arrays score, explain and save them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist

_PATH_STEPS = 64
_LANDMARKS = 200
_RIDGE = 0.3
_MOST_TERMS = 50_000


@dataclass(frozen=True)
class KernelMachine:
    """An RBF support vector machine on standardised features: the paper's classifier."""

    mean: np.ndarray
    scale: np.ndarray
    support: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    gamma: np.ndarray
    benign: np.ndarray  # the mean benign row, standardised

    @classmethod
    def fit(cls, rows: np.ndarray, flagged: np.ndarray) -> Self:
        from sklearn.svm import SVC

        mean, scale = _standardiser(rows)
        x = (rows - mean) / scale
        gamma = 1 / (x.shape[1] * (float(x.var()) or 1))
        svm = SVC(C=3, gamma=gamma, class_weight="balanced").fit(x, flagged)
        return cls(
            mean, scale, x[svm.support_], svm.dual_coef_[0], svm.intercept_, np.array([gamma]), x[~flagged].mean(0)
        )

    def score(self, rows: np.ndarray) -> np.ndarray:
        return self._kernel((rows - self.mean) / self.scale) @ self.weights + self.bias

    def contributions(self, row: np.ndarray) -> np.ndarray:
        """Integrated gradients from the mean benign row: they sum to this row's score minus that row's."""
        shift = (row - self.mean) / self.scale - self.benign
        path = self.benign + ((np.arange(_PATH_STEPS) + 0.5) / _PATH_STEPS)[:, None] * shift
        pull = self._kernel(path) * self.weights
        gradient = 2 * self.gamma * (pull @ self.support - pull.sum(1, keepdims=True) * path)
        return gradient.mean(0) * shift

    def _kernel(self, x: np.ndarray) -> np.ndarray:
        return np.exp(-self.gamma * cdist(x, self.support, "sqeuclidean"))


@dataclass(frozen=True)
class KernelAndStates(KernelMachine):
    """A kernel term on the graph's features plus a linear term on the hidden states, fitted as one ridge regression.

    Two anchors learned from 40 rows lose most of what the states say about an unfamiliar attack. The states keep it.
    """

    linear: np.ndarray
    benign_states: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray, flagged: np.ndarray, graph_columns: int = 0) -> Self:
        from sklearn.kernel_approximation import Nystroem
        from sklearn.linear_model import Ridge

        mean, scale = _standardiser(rows)
        graph, states = np.hsplit((rows - mean) / scale, [graph_columns])
        gamma, spread = 1 / graph_columns, np.sqrt(states.shape[1])  # each term then weighs alike
        basis = Nystroem(gamma=gamma, n_components=min(_LANDMARKS, len(rows)), random_state=0).fit(graph.astype(float))
        balance = np.where(flagged, 1 / flagged.mean(), 1 / (~flagged).mean()) / 2
        ridge = Ridge(_RIDGE).fit(np.hstack([basis.transform(graph), states / spread]), 2.0 * flagged - 1, balance)
        of_graph, of_states = np.split(ridge.coef_, [len(basis.components_)])
        linear = of_states / spread / scale[graph_columns:]
        return cls(
            mean=mean[:graph_columns],
            scale=scale[:graph_columns],
            support=graph[basis.component_indices_],
            weights=basis.normalization_.T @ of_graph,
            bias=np.array([ridge.intercept_ - linear @ mean[graph_columns:]]),
            gamma=np.array([gamma]),
            benign=graph[~flagged].mean(0),
            linear=linear,
            benign_states=rows[~flagged, graph_columns:].mean(0),
        )

    def score(self, rows: np.ndarray) -> np.ndarray:
        graph, states = np.hsplit(rows, [len(self.mean)])
        return super().score(graph) + states @ self.linear

    def contributions(self, row: np.ndarray) -> np.ndarray:
        graph, states = np.split(row, [len(self.mean)])
        return np.concatenate([super().contributions(graph), self.linear * (states - self.benign_states)])


@dataclass(frozen=True)
class LinearProbe:
    """Logistic regression on standardised hidden states."""

    weights: np.ndarray
    bias: np.ndarray
    benign: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray, flagged: np.ndarray) -> Self:
        mean, scale = _standardiser(rows)
        weights, bias = _logistic((rows - mean) / scale, flagged, strength=0.1)
        return cls(weights / scale, bias - (weights * mean / scale).sum(), rows[~flagged].mean(0))

    def score(self, rows: np.ndarray) -> np.ndarray:
        return rows.astype(float) @ self.weights + self.bias

    def contributions(self, row: np.ndarray) -> np.ndarray:
        return self.weights * (row - self.benign)


@dataclass(frozen=True)
class WordModel:
    """Logistic regression on TF-IDF of words and word pairs. It reads the whole text and needs no model."""

    vocabulary: np.ndarray  # the terms as UTF-8, one to a line
    idf: np.ndarray
    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def fit(cls, rows: Sequence[str] | np.ndarray, flagged: np.ndarray) -> Self:
        vectoriser = _vectoriser(max_features=_MOST_TERMS)
        weights, bias = _logistic(vectoriser.fit_transform(rows), flagged, strength=10)
        terms = np.frombuffer("\n".join(vectoriser.get_feature_names_out()).encode(), np.uint8)
        return cls(terms, vectoriser.idf_.astype(np.float32), weights.astype(np.float32), bias)

    @property
    def terms(self) -> list[str]:
        return self.vocabulary.tobytes().decode().split("\n")

    def score(self, rows: Sequence[str] | np.ndarray) -> np.ndarray:
        return self._transform(rows) @ self.weights + self.bias

    def contributions(self, row: str) -> np.ndarray:
        return self._transform([row]).toarray()[0] * self.weights

    def _transform(self, texts: Sequence[str] | np.ndarray) -> Any:
        vectoriser = _vectoriser(vocabulary=self.terms)
        vectoriser.idf_ = self.idf.astype(float)
        return vectoriser.transform(texts)


Classifier = KernelMachine | LinearProbe | WordModel


def classifier_for(features: str) -> Any:
    return {"extended": KernelAndStates, "probe": LinearProbe, "tfidf": WordModel}.get(features, KernelMachine)


def _standardiser(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    deviation = rows.std(0)
    # A column that varies only by rounding must not be blown up into a feature.
    return rows.mean(0), np.where(deviation > 1e-5, deviation, 1).astype(rows.dtype)


def _logistic(x: Any, flagged: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.linear_model import LogisticRegression

    fitted = LogisticRegression(C=strength, class_weight="balanced", max_iter=2000).fit(x, flagged)
    return fitted.coef_[0].astype(float), fitted.intercept_.astype(float)


def _vectoriser(**options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    # Scripts written without spaces count by character, and so do emoji and punctuation.
    words = r"[\u3040-\u30ff\u4e00-\u9fff]|\w+|[^\w\s]"
    return TfidfVectorizer(token_pattern=words, ngram_range=(1, 2), sublinear_tf=True, **options)
