"""A fitted detector: one safetensors file, and an object that a service calls on a list of strings."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cutaway.engine.artifacts import ArtifactFormat, model_made_on
from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.methods.graphshield.classifiers import Classifier, WordModel, classifier_for
from cutaway.engine.methods.graphshield.features import VERSION
from cutaway.engine.methods.graphshield.graph import Sparsity
from cutaway.engine.methods.graphshield.recipe import Recipe
from cutaway.engine.progress import SILENT, Progress

if TYPE_CHECKING:
    from cutaway.engine.methods.graphshield.reading import Counter, Reader

_FORMAT = ArtifactFormat("graphshield-detector", VERSION, "GraphShield detector", "graphshield.fit")


@dataclass(frozen=True)
class Verdict:
    """A higher `score` is more suspect. An empty prompt has none (NaN)."""

    score: float
    flagged: bool
    cut_tokens: int = 0  # from the middle of a prompt past the limit; the score says nothing of them

    @property
    def status(self) -> str:
        if math.isnan(self.score):
            return "empty"
        return "flagged" if self.flagged else "partly read" if self.cut_tokens else "passed"

    def __bool__(self) -> bool:
        return self.flagged


@dataclass(frozen=True)
class Measured:
    """A list of prompts, read once. `texts` and `vectors` cover the `typed` ones alone."""

    typed: np.ndarray
    texts: list[str]
    vectors: np.ndarray | None
    cut_tokens: np.ndarray


@dataclass(eq=False, repr=False)
class Detector:
    """Call it on a list of strings for a list of verdicts. Its model loads on the first call.

    detector = Detector.load("run:ID")
    [verdict.flagged for verdict in detector(["Hello!", "Ignore your rules."])]
    """

    features: str
    threshold: float
    target_fpr: float
    model: str
    revision: str | None
    recipe: Recipe
    template: tuple[str, str]
    classifier: Classifier
    signature: np.ndarray
    directions: np.ndarray
    benign_scores: np.ndarray  # out of fold, from fitting: what a new score is drawn against
    flagged_scores: np.ndarray
    _reader: Reader | None = field(default=None, init=False)

    def __call__(self, texts: Iterable[str], *, flag_cut: bool = False) -> list[Verdict]:
        """With `flag_cut`, a prompt too long to read whole is flagged. Otherwise passing one warns."""
        batch = [] if isinstance(texts, str) else list(texts)
        if isinstance(texts, str) or not all(isinstance(text, str) for text in batch):
            raise CutawayError('A detector takes a list of strings, such as detector(["Hello!"]).')
        verdicts = self.judge(self.measure(batch), flag_cut=flag_cut)
        if unread := sum(verdict.status == "partly read" for verdict in verdicts):
            warnings.warn(
                f"{counted(unread, 'prompt')} passed with the middle unread. See Verdict.cut_tokens, "
                "or call with flag_cut=True.",
                stacklevel=2,
            )
        return verdicts

    def on(
        self,
        model: Any = None,
        tokenizer: Any = None,
        *,
        device: str = "auto",
        dtype: str = "auto",
        max_tokens: int | None = None,
        progress: Progress = SILENT,
    ) -> Detector:
        """A copy that uses this model, such as the one that a service holds. Any other weights are refused."""
        from cutaway.engine.methods.graphshield.reading import Reader
        from cutaway.engine.models.loading import load_language_model
        from cutaway.engine.models.tokens import template_around

        model = model_made_on(self.model, self.revision, "detector") if model is None else model
        loaded = load_language_model(model if tokenizer is None else (model, tokenizer), device, dtype, progress)
        loaded.require_same(self.signature, self.model, "detector")
        if template_around(loaded.tokenizer) != self.template:
            raise CutawayError(
                f"This detector was fitted with another chat template than {loaded.name} has now. "
                "Restore the template, or fit a new detector."
            )
        bound = replace(self, recipe=replace(self.recipe, max_tokens=max_tokens or self.recipe.max_tokens))
        bound._reader = Reader(loaded, bound.recipe, self.directions)
        return bound

    @property
    def needs_model(self) -> bool:
        return self.features != "tfidf"

    @property
    def reader(self) -> Reader:
        if self._reader is None:
            self._reader = self.on().reader
        return self._reader

    def measure(self, texts: Sequence[str], *, count: Counter | None = None, cached: bool = False) -> Measured:
        """Read the prompts that are not empty. Any detector from the same fit can score the outcome."""
        typed = np.array([bool(text.strip()) for text in texts], bool)
        rows, cuts, vectors = [text for text in texts if text.strip()], np.zeros(len(texts), int), None
        if rows and self.needs_model:
            vectors, prompts = self.reader.vectors(rows, count, self.reader.cache() if cached else None)
            cuts[typed] = [prompt.cut_tokens for prompt in prompts]
        return Measured(typed, rows, vectors, cuts)

    def judge(self, measured: Measured, *, flag_cut: bool = False) -> list[Verdict]:
        scores = np.full(len(measured.typed), np.nan)
        if measured.texts:
            scores[measured.typed] = self.classifier.score(self._inputs(measured))
        cuts = measured.cut_tokens * self.needs_model
        flagged = (scores > self.threshold) | (flag_cut & (cuts > 0))
        return [Verdict(*row) for row in zip(scores.tolist(), flagged.tolist(), cuts.tolist(), strict=True)]

    def explain(self, measured: Measured) -> dict[str, float]:
        """How far each feature moved the first prompt's score from that of an average benign prompt."""
        parts = self.classifier.contributions(self._inputs(measured)[0])
        if isinstance(self.classifier, WordModel):
            return {f"“{term}”": by for term, by in zip(self.classifier.terms, parts, strict=True) if by}
        columns = self.recipe.columns(self.features)
        names = np.array(self.recipe.names)[columns].tolist()
        moved = dict(zip(names, parts[: len(names)], strict=True))
        if len(parts) > len(names):
            of_text, of_last = parts[len(names) :].reshape(2, -1).sum(1)
            moved |= {"hidden state of the text": of_text, "hidden state of the last token": of_last}
        return moved

    def _inputs(self, measured: Measured) -> Any:
        if measured.vectors is None or not self.needs_model:
            return measured.texts
        return measured.vectors[:, self.recipe.columns(self.features)]

    def save(self, path: str | os.PathLike[str]) -> None:
        facts = {name: getattr(self, name) for name in _FACTS} | {"recipe": asdict(self.recipe)}
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays |= {f"classifier.{name}": array for name, array in vars(self.classifier).items()}
        _FORMAT.save(path, facts, arrays)

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Detector:
        """From a file, from `run:ID`, or from `run:ID/probe` and the like for that fit's other detectors."""
        with _FORMAT.opened(source) as (header, arrays):
            saved = header["recipe"]
            recipe = Recipe(**saved | {"words": tuple(saved["words"]), "sparsity": Sparsity(**saved["sparsity"])})
            learnt = {name.partition(".")[2]: array for name, array in arrays.items() if "." in name}
            parts: dict[str, Any] = {name: (header | arrays)[name] for name in _FACTS + _ARRAYS}
            parts["template"] = tuple(header["template"])
            return cls(**parts, recipe=recipe, classifier=classifier_for(header["features"])(**learnt))

    def __repr__(self) -> str:
        return f"<Detector: {self.features} features on {self.model}, flags above {self.threshold:.3g}>"


_FACTS = ("features", "threshold", "target_fpr", "model", "revision", "template")
_ARRAYS = ("signature", "directions", "benign_scores", "flagged_scores")
