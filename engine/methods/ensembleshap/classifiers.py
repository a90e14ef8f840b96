"""The base classifier: any model of texts or rows, asked about subsets of one input's features."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_any_real_numeric_dtype

from cutaway.engine.artifacts import ArtifactFormat
from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.progress import SILENT, Progress

MOST_FEATURES = 400
NO_LABEL = "(no label)"
_TEXTS_AT_ONCE = 32  # so that a cancel is soon noticed
_EXPECTED = "should give one answer for each: a label, a probability, or a row of probabilities."
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese have no spaces, so each character is a word
WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_FORMAT = ArtifactFormat("ensembleshap-words", 1, "word classifier", "ensembleshap.fit")
_COPIES = 4


@dataclass
class MaskedInput:
    """One input's features, and a classifier that can be asked about any subset of them.

    `classify` maps boolean masks (subsets, features) to probabilities. Each distinct mask reaches it once, and `calls`
    counts those.
    """

    features: Sequence[str]
    classify: Callable[[np.ndarray], np.ndarray]
    classes: Classes
    calls: int = 0
    _answers: dict[bytes, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of_function(
        cls, features: Sequence[str], classify: Callable[[np.ndarray], Any], classes: Sequence[str] = ()
    ) -> MaskedInput:
        """For any kind of feature. `classify` answers each mask with a label, a probability or a row of them."""
        known = Classes(list(classes))
        return cls(features, lambda masks: known.probabilities(classify(masks), len(masks)), known)

    @classmethod
    def of_row(cls, row: pd.Series, model: Any, background: pd.DataFrame) -> MaskedInput:
        """The model never saw a masked row, so a dropped cell takes its column's median or commonest value."""
        if not isinstance(row, pd.Series) or not isinstance(background, pd.DataFrame) or background.empty:
            raise CutawayError("The row must be a Series, such as table.iloc[0], and background a DataFrame with rows.")
        if odd := set(row.index) ^ set(background.columns):
            raise CutawayError(f"The row and background differ in their columns: {listing(sorted(map(str, odd)))}.")
        if not callable(answer := _prediction_of(model)):
            raise CutawayError(
                "This model is no classifier of rows. Pass a fitted estimator or a function from Python."
            )
        usual = {
            name: column.median() if is_any_real_numeric_dtype(column) else next(iter(column.mode()), None)
            for name, column in background.items()
        }
        categories = background.select_dtypes("category").dtypes.to_dict()
        wants_array = hasattr(model, "n_features_in_") and not hasattr(model, "feature_names_in_")

        def classify(masks: np.ndarray) -> Any:
            cells = {name: np.where(masks[:, i], row[name], usual[name]) for i, name in enumerate(background)}
            rows = pd.DataFrame(cells).astype(categories)
            return answer(rows.to_numpy() if wants_array else rows)

        return cls.of_function([str(name) for name in background], classify, _classes_of(model))

    def __post_init__(self) -> None:
        if len(self.features) > MOST_FEATURES:
            raise CutawayError(
                f"There are {len(self.features):,} words or columns, and up to {MOST_FEATURES} can be explained. "
                "Explain a part at a time."
            )

    def probabilities(self, masks: np.ndarray) -> np.ndarray:
        keys = [row.tobytes() for row in np.packbits(masks, axis=1)]
        if new := {key: row for row, key in enumerate(keys) if key not in self._answers}:
            self._answers |= zip(new, self.classify(masks[list(new.values())]), strict=True)
            self.calls += len(new)
        found = np.zeros((len(keys), len(self.classes.names)))
        for row, key in enumerate(keys):
            found[row, : len(self._answers[key])] = self._answers[key]
        return found


class TextModel:
    """Any classifier of texts behind one call, which gives a row of probabilities for each text.

    `model` is as for `explain_text`. Build one to explain many texts with the same model.
    """

    def __init__(
        self,
        model: Any,
        *,
        mask_token: str | None = None,
        device: str = "auto",
        dtype: str = "auto",
        progress: Progress = SILENT,
    ) -> None:
        self.mask_token, self._progress, self._transformer = mask_token or "", progress, None
        self.provenance: dict[str, Any] = {}
        if isinstance(model, str | Path | tuple) or hasattr(model, "config") or hasattr(model, "tokenizer"):
            from cutaway.engine.models.classifier import load_classifier

            self._transformer = loaded = load_classifier(model, device, dtype, progress)
            self.mask_token, self.provenance = mask_token or loaded.tokenizer.mask_token or "", loaded.provenance
        self._answer: Any = self._transformer.probabilities if self._transformer else _prediction_of(model)
        if not callable(self._answer):
            raise CutawayError(f"A {type(model).__name__} is no classifier. Pass a function from texts to labels.")
        self.classes = Classes(self._transformer.labels if self._transformer else _classes_of(model))
        if self._transformer and self._transformer.is_multi_label:
            self._answer = partial(_with_no_label, self._answer)
            self.classes.names.append(NO_LABEL)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        step = len(texts) if self.provenance.get("device", "cpu") != "cpu" else _TEXTS_AT_ONCE
        parts, threshold = [], getattr(self._answer, "threshold", 0.0)
        for start in range(0, len(texts), step):
            self._progress.check()
            part = list(texts[start : start + step])
            parts.append(self.classes.probabilities(self._answer(part), len(part), threshold))
        return np.concatenate([np.pad(p, [(0, 0), (0, len(self.classes.names) - p.shape[1])]) for p in parts])

    def masked(self, text: str) -> MaskedInput:
        """The text's words as features."""
        if not isinstance(text, str) or not text.strip():
            raise CutawayError("There is no text to explain. Pass one string that is not empty.")
        words, model, loaded = WORD.findall(text), self._answer, self._transformer
        if isinstance(model, WordModel) and not self.mask_token:
            return MaskedInput(words, lambda masks: model.on_subsets(words, masks), self.classes)
        masked = MaskedInput(words, lambda masks: self(masked_texts(text, masks, self.mask_token)), self.classes)
        if loaded and (tokens := len(loaded.tokenizer(text, verbose=False).input_ids)) > loaded.context:
            raise CutawayError(
                f"The text has {tokens:,} tokens, and {loaded.name} reads {loaded.context:,}, "
                "so its end could not count. Explain a part at a time."
            )
        return masked


def _with_no_label(probabilities: Callable[[list[str]], np.ndarray], texts: list[str]) -> np.ndarray:
    """A multi-label model may give a text no label at all. That wins the vote when each is under one half."""
    found = probabilities(texts)
    return np.column_stack([found, 1 - found.max(1)])


def masked_texts(text: str, masks: np.ndarray, mask_token: str) -> list[str]:
    """The text with each dropped word replaced by the token. With no token the word goes, with the space after it."""
    found = list(WORD.finditer(text))
    ends = [word.start() for word in found[1:]] + [found[-1].end()]
    kept = [text[word.start() : end] for word, end in zip(found, ends, strict=True)]
    dropped = [mask_token and mask_token + text[word.end() : end] for word, end in zip(found, ends, strict=True)]
    return ["".join(row).strip() for row in np.where(masks, np.array(kept, object), np.array(dropped, object))]


@dataclass
class Classes:
    """A classifier's classes. If it answers in labels, they are known only as they turn up, and are not `closed`."""

    names: list[str] = field(default_factory=list)
    closed: bool = True

    def probabilities(self, answers: Any, count: int, threshold: float = 0.0) -> np.ndarray:
        """(count, classes), from probabilities, labels, or verdicts that have `flagged` and `score`."""
        answers = answers.detach().cpu().float().numpy() if hasattr(answers, "detach") else answers
        if not hasattr(answers, "__len__") or isinstance(answers, str | dict) or len(answers) != count:
            raise CutawayError(f"The model is no classifier: asked about {count:,} inputs, it {_EXPECTED}")
        answers = answers.to_numpy() if hasattr(answers, "to_numpy") else answers
        if hasattr(answers[0], "flagged"):
            self.names = ["passed", "flagged"]
            margins = np.nan_to_num([answer.score - threshold for answer in answers], nan=-np.inf)
            strength = np.tanh(np.abs(margins) / 2).clip(1e-9) * [1 if answer.flagged else -1 for answer in answers]
            return np.column_stack([1 - strength, 1 + strength]) / 2
        try:
            values = np.asarray(answers)
            values = values.astype(str) if values.dtype == object and isinstance(values.flat[0], str) else values
        except ValueError:
            values = np.empty(0, object)
        if values.ndim == 1 and (values.dtype.kind in "iuU" or (self.names and not self.closed)):
            return self._from_labels([str(value) for value in values])
        if values.ndim not in (1, 2) or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise CutawayError(f"The model is no classifier: it {_EXPECTED}")
        values = values.astype(float).reshape(count, -1)
        if values.shape[1] == 1:
            if values.min() < 0 or values.max() > 1:
                raise CutawayError(f"The model is no classifier: its numbers lie outside 0 to 1. It {_EXPECTED}")
            values = np.column_stack([1 - values, values])
        self.names = self.names or [str(c) for c in range(values.shape[1])]
        if values.shape[1] != len(self.names):
            raise CutawayError(f"The model has {len(self.names)} classes, and gave {values.shape[1]} numbers a row.")
        return values

    def _from_labels(self, labels: list[str]) -> np.ndarray:
        if unknown := sorted(set(labels) - set(self.names)):
            self.names, self.closed = self.names + unknown, False
        if len(self.names) > 100:
            raise CutawayError(f"The model is no classifier: it gave over 100 different answers. It {_EXPECTED}")
        return (np.array(labels)[:, None] == np.array(self.names)).astype(float)


@dataclass(eq=False, repr=False)
class WordModel:
    """Logistic regression on word counts. Call it on a list of strings for a row of probabilities each.

    It is so cheap to ask that an ensemble can have 100,000 votes, which a strong certificate needs.
    """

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
        cls, texts: Sequence[str], labels: Sequence[str], *, drop_rate: float = 0.5, seed: int | np.random.Generator = 0
    ) -> WordModel:
        """Each text is seen whole and in masked copies, as the paper's base classifier is."""
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.linear_model import LogisticRegression

        if len(texts) != len(labels) or len(set(labels)) < 2:
            raise CutawayError(
                f"There are {len(texts):,} texts and {len(labels):,} labels, {len(set(labels)):,} of them distinct. "
                "Give a label for each text, of two classes or more."
            )
        random = np.random.default_rng(seed)
        whole = [[_stem(word) for word in WORD.findall(text)] for text in texts]
        masked = [[word for word in words if random.random() >= drop_rate] for words in whole * _COPIES]
        counter = CountVectorizer(analyzer=list, max_features=50_000)
        counts = counter.fit_transform(whole + masked)
        fitted = LogisticRegression(C=0.5, max_iter=1000).fit(counts, list(labels) * (_COPIES + 1))
        weights, bias = fitted.coef_.T, fitted.intercept_
        if len(fitted.classes_) == 2:
            weights, bias = np.column_stack([np.zeros(len(weights)), weights]), np.r_[0, bias]
        return cls(_classes_of(fitted), counter.get_feature_names_out().tolist(), weights, bias)

    def save(self, path: str | os.PathLike[str]) -> None:
        facts = {"labels": self.labels, "vocabulary": self.vocabulary}
        _FORMAT.save(path, facts, {"weights": self.weights, "bias": self.bias})

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> WordModel:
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


def _prediction_of(model: Any) -> Any:
    return getattr(model, "predict_proba", None) or getattr(model, "predict", None) or model


def _classes_of(model: Any) -> list[str]:
    return [str(name) for name in (model.labels if isinstance(model, WordModel) else getattr(model, "classes_", []))]
