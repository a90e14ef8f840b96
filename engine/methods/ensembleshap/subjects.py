"""What is explained: one input, its features, and a classifier that can be asked about any subset of them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.ensembleshap.votes import Votes

MOST_FEATURES = 400
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese have no spaces, so each character is a word
WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")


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


_EXPECTED = "should give one answer for each: a label, a probability, or a row of probabilities."


@dataclass
class Subject:
    """`classify` maps masks to probabilities. Each distinct mask reaches it once, and `calls` counts those."""

    features: Sequence[str]
    classify: Callable[[np.ndarray], np.ndarray]
    classes: Classes
    calls: int = 0
    _answers: dict[bytes, np.ndarray] = field(default_factory=dict)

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

    def vote(self, masks: np.ndarray, exact: bool = False) -> Votes:
        cast = self.probabilities(masks).argmax(1)
        return Votes(masks, cast, len(self.classes.names), exact)


def masked_texts(text: str, masks: np.ndarray, mask_token: str) -> list[str]:
    """The text with each dropped word replaced by the token. With no token the word goes, with the space after it."""
    found = list(WORD.finditer(text))
    ends = [word.start() for word in found[1:]] + [found[-1].end()]
    kept = [text[word.start() : end] for word, end in zip(found, ends, strict=True)]
    dropped = [mask_token and mask_token + text[word.end() : end] for word, end in zip(found, ends, strict=True)]
    return ["".join(row).strip() for row in np.where(masks, np.array(kept, object), np.array(dropped, object))]
