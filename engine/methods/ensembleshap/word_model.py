"""A bag-of-words classifier. It is so cheap to ask that an ensemble can have 100,000 votes."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cutaway.engine.artifacts import ArtifactFormat
from cutaway.engine.methods.ensembleshap.subjects import WORD

_FORMAT = ArtifactFormat("ensembleshap-words", 1, "word classifier", "ensembleshap.fit")
_COPIES = 4


@dataclass(eq=False, repr=False)
class WordModel:
    """Logistic regression on word counts. Call it on a list of strings for a row of probabilities each."""

    labels: list[str]
    vocabulary: list[str]
    weights: np.ndarray  # (vocabulary, labels)
    bias: np.ndarray

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        return self._softmax(np.array([self._per_word(WORD.findall(text)).sum(0) for text in texts]))

    def on_subsets(self, words: Sequence[str], masks: np.ndarray) -> np.ndarray:
        return self._softmax(masks @ self._per_word(words))

    @classmethod
    def fit(
        cls, texts: Sequence[str], labels: Sequence[str], drop_rate: float, random: np.random.Generator
    ) -> "WordModel":
        """Each text is seen whole and in masked copies, as the paper's base classifier is."""
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.linear_model import LogisticRegression

        whole = [[_stem(word) for word in WORD.findall(text)] for text in texts]
        masked = [[word for word in words if random.random() >= drop_rate] for words in whole * _COPIES]
        counter = CountVectorizer(analyzer=list, max_features=50_000)
        counts = counter.fit_transform(whole + masked)
        fitted = LogisticRegression(C=0.5, max_iter=1000).fit(counts, list(labels) * (_COPIES + 1))
        weights, bias = fitted.coef_.T, fitted.intercept_
        if len(fitted.classes_) == 2:
            weights, bias = np.column_stack([np.zeros(len(weights)), weights]), np.r_[0, bias]
        return cls(fitted.classes_.tolist(), counter.get_feature_names_out().tolist(), weights, bias)

    def save(self, path: str | os.PathLike[str]) -> None:
        facts = {"labels": self.labels, "vocabulary": self.vocabulary}
        _FORMAT.save(path, facts, {"weights": self.weights, "bias": self.bias})

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "WordModel":
        with _FORMAT.opened(source) as (facts, arrays):
            return cls(facts["labels"], facts["vocabulary"], arrays["weights"], arrays["bias"])

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.vocabulary)}

    def _per_word(self, words: Sequence[str]) -> np.ndarray:
        rows = np.array([self._rows.get(_stem(word), -1) for word in words], int)
        return self.weights[rows] * (rows >= 0)[:, None]

    def _softmax(self, logits: np.ndarray) -> np.ndarray:
        shifted = logits.reshape(-1, len(self.labels)) + self.bias
        odds = np.exp(shifted - shifted.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)


def _stem(word: str) -> str:
    """Without its case and the punctuation around it."""
    inner = re.search(r"\w(.*\w)?", word)
    return (inner[0] if inner else word).casefold()
