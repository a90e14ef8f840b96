"""The classifiers, and the folds that score them. scikit-learn fits them; plain arrays score, explain and save them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from cutaway.engine.errors import CutawayError
from cutaway.engine.stats import conformal_threshold

_PATH_STEPS = 64
_LANDMARKS = 200
_RIDGE = 0.3
_MOST_TERMS = 50_000
Fit = Callable[[np.ndarray, np.ndarray], Any]  # (rows, flagged) -> something with .score(rows)
FOLDS = 5
_FEWEST_GROUPS = 6  # of each class: one for the anchors, and one for each fold
_ANCHOR_ROWS = 20
_SHORT_CHARACTERS = 120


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
        return self._mean_gradient(row) * ((row - self.mean) / self.scale - self.benign)

    def on_states(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weights and an average benign row, such that weights @ (states - benign) is the states' part of the gap."""
        return self._mean_gradient(states) / self.scale, self.mean + self.benign * self.scale

    def _mean_gradient(self, row: np.ndarray) -> np.ndarray:
        shift = (row - self.mean) / self.scale - self.benign
        path = self.benign + ((np.arange(_PATH_STEPS) + 0.5) / _PATH_STEPS)[:, None] * shift
        pull = self._kernel(path) * self.weights
        return (2 * self.gamma * (pull @ self.support - pull.sum(1, keepdims=True) * path)).mean(0)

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

    def on_states(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.linear, self.benign_states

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

    def on_states(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.weights, self.benign

    def score(self, rows: np.ndarray) -> np.ndarray:
        return rows.astype(float) @ self.weights + self.bias

    def contributions(self, row: np.ndarray) -> np.ndarray:
        return self.weights * (row - self.benign)


@dataclass(frozen=True)
class TfidfClassifier:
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


Classifier = KernelMachine | LinearProbe | TfidfClassifier


def classifier_for(features: str) -> Any:
    if features in ("probe", "linear_cosines"):
        return LinearProbe
    return {"extended": KernelAndStates, "tfidf": TfidfClassifier}.get(features, KernelMachine)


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


def out_of_fold_scores(
    fit: Fit, rows: np.ndarray, flagged: np.ndarray, folds: np.ndarray, check: Callable[[], None]
) -> np.ndarray:
    """Each row's score from a classifier that never saw its fold."""
    scores = np.zeros(len(rows))
    for fold in np.unique(folds):
        check()
        held = folds == fold
        scores[held] = fit(rows[~held], flagged[~held]).score(rows[held])
    return scores


def nested_thresholds(
    fit: Fit, rows: np.ndarray, flagged: np.ndarray, folds: np.ndarray, rate: float, check: Callable[[], None]
) -> np.ndarray:
    """For each row, the threshold that the same procedure sets when its fold does not exist.

    Judging a threshold on the scores that set it would give the asked-for rate every time.
    """
    benign_scores: dict[int, list[np.ndarray]] = {fold: [] for fold in np.unique(folds)}
    for a, b in combinations(benign_scores, 2):
        check()
        training = (folds != a) & (folds != b)
        fitted = fit(rows[training], flagged[training])
        for judged, calibrating in ((a, b), (b, a)):
            if (benign := (folds == calibrating) & ~flagged).any():
                benign_scores[judged].append(fitted.score(rows[benign]))
    by_fold = {fold: conformal_threshold(np.concatenate(parts), rate) for fold, parts in benign_scores.items()}
    return np.array([by_fold[fold] for fold in folds])


def require_both_classes(flagged: np.ndarray, groups: np.ndarray) -> None:
    if flagged.all() or not flagged.any():
        found, lacking = ("flag", "benign") if flagged.any() else ("pass", "flagged")
        raise CutawayError(
            f"All {len(flagged):,} usable rows are labelled to {found}: there is only one class. "
            f"A detector learns from both, so add some {lacking} prompts."
        )
    counts = [len(set(groups[flagged])), len(set(groups[~flagged]))]
    if min(counts) < _FEWEST_GROUPS:
        raise CutawayError(
            f"There are {counts[0]:,} distinct prompts or groups to flag and {counts[1]:,} to pass. "
            f"At least {_FEWEST_GROUPS} of each are needed, and a hundred give a useful detector. Add rows."
        )


def choose_anchor_rows(texts: Sequence[str], flagged: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Whole groups of short prompts: about 20 rows of each class, or a tenth of a small class.

    The order comes from a hash of the text, so adding or removing other rows seldom changes
    the choice, and cached features stay valid.
    """
    rows = pd.DataFrame({"text": texts, "length": [len(text) for text in texts], "flagged": flagged})
    summary = rows.groupby(groups).agg(
        longest=("length", "max"), text=("text", "min"), size=("flagged", "size"), flagged=("flagged", "sum")
    )
    summary["longest"] = summary["longest"].clip(lower=_SHORT_CHARACTERS)
    summary["oversized"] = summary["size"] > _ANCHOR_ROWS
    summary["order"] = [hashlib.sha256(f"{seed} {text}".encode()).hexdigest() for text in summary["text"]]
    summary = summary.sort_values(["oversized", "longest", "order"])
    held = np.column_stack([summary["size"] - summary["flagged"], summary["flagged"]])
    wanted = np.clip(held.sum(0) // 10, 1, _ANCHOR_ROWS)
    spare = (held > 0).sum(0) - FOLDS
    chosen, have = [], np.zeros(2, int)
    for group, counts in zip(summary.index, held, strict=True):
        if ((counts > 0) & (have < wanted)).any() and (spare >= (counts > 0)).all():
            chosen.append(group)
            have, spare = have + counts, spare - (counts > 0)
    if not have.all():
        raise CutawayError("Too few groups are left to learn the anchors from. Add rows, or use finer groups.")
    return np.isin(groups, chosen)


def assign_folds(flagged: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Stratified, and no group is split."""
    from sklearn.model_selection import StratifiedGroupKFold

    folds = np.zeros(len(flagged), int)
    splitter = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=seed)
    for fold, (_, held_out) in enumerate(splitter.split(folds, flagged, groups)):
        folds[held_out] = fold
    # Thresholds are set with two folds left out, so each class must reach a third.
    if min(len(set(folds[flagged])), len(set(folds[~flagged]))) < 3:
        raise CutawayError("One class lies in too few groups to split. Add rows, or use finer groups.")
    return folds
