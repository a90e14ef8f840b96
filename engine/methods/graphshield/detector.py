"""The detector: fitted on labelled prompts, called on a list of prompts, and kept as one safetensors file."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from cutaway.engine.artifacts import ArtifactFormat, model_made_on
from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.guards import TOO_LONG, Message, Reading, Verdict, as_messages, p_values, require_rate
from cutaway.engine.inputs.formats.rows import in_parts
from cutaway.engine.methods.graphshield.classifiers import Classifier, TfidfClassifier, classifier_for
from cutaway.engine.methods.graphshield.features import ANCHOR_WORDS, VERSION, WITHOUT_GRAPHS, Recipe
from cutaway.engine.methods.graphshield.graph import Sparsity
from cutaway.engine.methods.graphshield.words import effects_by_deletion, effects_from_states, word_table
from cutaway.engine.paths import ASSETS
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.spans import Span, SpanDiscount, distinct_parts, normalise, sentences

if TYPE_CHECKING:
    from cutaway.engine.methods.graphshield.extraction import Counter, FeatureExtractor, Trace


_FORMAT = ArtifactFormat("graphshield-detector", VERSION, "GraphShield detector", "graphshield.fit")
_FACTS = ("features", "threshold", "target_fpr", "model", "revision", "template")
_ARRAYS = ("signature", "directions", "benign_scores", "flagged_scores")
_DETECTORS = ("extended", "graph", "paper", "probe", "tfidf")
_PROMPTS_AT_ONCE = 250  # their spans' features are in memory together
DEFAULT_FILE = ASSETS / "examples" / "default-detector.safetensors"


@dataclass(eq=False, repr=False)
class Detector:
    """Flags jailbreak prompts. Call it on a list of strings, or of conversations, for a list of verdicts.

        detector = Detector.load()  # or Detector.load("guard.safetensors"), or Detector.fit(texts, labels, model)
        [verdict.flagged for verdict in detector(["Hello!", "Ignore your rules."])]

    A detector from a file loads its model on the first call, unless `on` gives it one.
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
    discount: SpanDiscount | None = None  # None in a file of version 1, which scores no spans
    _extractor: FeatureExtractor | None = field(default=None, init=False)

    @classmethod
    def fit(
        cls,
        texts: Iterable[str],
        labels: Iterable[int | bool],
        model: Any,
        tokenizer: Any = None,
        *,
        groups: Iterable[Any] | None = None,
        features: Literal["extended", "graph", "paper", "probe", "tfidf"] = "extended",
        target_fpr: float = 0.07,
        anchors: Sequence[str] = ANCHOR_WORDS,
        max_tokens: int = 512,
        alpha: float = Sparsity.alpha,
        z_threshold: float = Sparsity.z_threshold,
        drop_prefix: bool = True,
        seed: int = 0,
        device: str = "auto",
        dtype: str = "auto",
        progress: Progress = SILENT,
    ) -> Detector:
        """Learn from prompts labelled 1 to flag and 0 to pass, on a causal model: an id, a folder or a loaded one.

        The threshold flags about `target_fpr` of new benign prompts. It is set on out-of-fold scores, and rows that
        share a value of `groups`, such as a template, stay in one fold. `features="paper"` is the published detector.

        Each word of `anchors` gets a graph. `alpha` is the share of a route that stays on its token, and an edge is
        kept if it lies `z_threshold` deviations above chance. `drop_prefix` leaves the chat template's opening out of
        the graph. One pass reads up to `max_tokens`, and a longer prompt is read in spans.
        """
        from cutaway.engine.methods.graphshield.validation import CrossValidation

        require_choices(features, target_fpr)
        validation = CrossValidation(texts, labels, groups=groups, seed=seed).extract(
            model,
            tokenizer,
            anchors=anchors,
            max_tokens=max_tokens,
            sparsity=Sparsity(alpha, z_threshold),
            drop_prefix=drop_prefix,
            device=device,
            dtype=dtype,
            progress=progress,
        )
        for note in validation.notes(target_fpr):
            warnings.warn(note, stacklevel=2)
        return validation.detector(features, target_fpr)

    def __call__(self, texts: Iterable[Message]) -> list[Verdict]:
        parts = in_parts(as_messages(texts, "detector"), _PROMPTS_AT_ONCE)
        return [verdict for part in parts for verdict in self.judge(self.measure(part))]

    def trace(self, text: str) -> Trace:
        """The graphs of one pass over a prompt. `inspect` adds the verdict, and covers a prompt of any length."""
        return self.extractor.trace(normalise(text).text if isinstance(text, str) else text)

    def inspect(self, text: Message, measured: Measured | None = None) -> Inspection:
        """One prompt's verdict, its words by their effect, and its graphs. `measured` saves measuring it again."""
        measured = measured or self.measure(as_messages([text], "detector"))
        [reading], [verdict], scores = measured.readings, self.judge(measured), self._scores(measured)
        if not measured.texts:
            raise CutawayError("There is no prompt to inspect. Pass one that is not empty.")
        worst, fits = measured.worst(0, scores), not measured.cut_tokens[0]
        # The graph shows all that fits one pass. Words take their effects from there, and from a span that decides.
        shown = 0 if fits else worst
        passes = dict.fromkeys([shown, worst] if verdict.score > scores[0] else [shown])
        traces = {index: self.extractor.trace(measured.texts[index]) for index in passes}
        effects = np.zeros(len(reading.text))
        for index, trace in traces.items():
            effects[slice(*measured.spans[index])] = self._effects(trace)
        words = word_table(reading, effects, traces[shown], measured.spans[shown][0])
        return Inspection(verdict, words, traces[shown])

    def _effects(self, trace: Trace) -> np.ndarray:
        if self.features in ("extended", *WITHOUT_GRAPHS) and not isinstance(self.classifier, TfidfClassifier):
            return effects_from_states(trace, *self.classifier.on_states(trace.states))

        def score(texts: list[str]) -> np.ndarray:
            vectors = self.extractor.measure(texts)[0] if self.needs_model else None
            return self.classifier.score(inputs_of(texts, vectors, self.recipe, self.features))

        return effects_by_deletion(trace.text, score)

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
        from cutaway.engine.methods.graphshield.extraction import FeatureExtractor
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
        bound._extractor = FeatureExtractor(loaded, bound.recipe, self.directions)
        return bound

    @property
    def needs_model(self) -> bool:
        return self.features != "tfidf"

    @property
    def extractor(self) -> FeatureExtractor:
        if self._extractor is None:
            self._extractor = self.on().extractor
        return self._extractor

    def measure(
        self, texts: Sequence[Message], *, count: Counter | None = None, cached: bool = False, graphs: bool = False
    ) -> Measured:
        """The features of each prompt and its spans. With `graphs`, any detector from the same fit can score them."""
        readings, pieces, spans, bounds = [], list[str](), list[Span](), [0]
        for reading in map(Reading.of, texts):
            if (text := reading.text).strip():
                found = [] if not self.discount else self.extractor.spans(text) if self.needs_model else sentences(text)
                reading = reading if found is not None else replace(reading, unread=TOO_LONG)
                parts = {text: (0, len(text))} | distinct_parts(text, found or [])
                pieces += parts
                spans += parts.values()
            readings.append(reading)
            bounds.append(len(pieces))
        vectors: np.ndarray | None = None
        cuts: np.ndarray = np.zeros(len(pieces), np.int64)
        if pieces and self.needs_model:
            graphs = graphs or self.features not in WITHOUT_GRAPHS
            vectors, cuts = self.extractor.measure(pieces, count, cached=cached, graphs=graphs)
        return Measured(readings, bounds, pieces, spans, vectors, cuts)

    def judge(self, measured: Measured) -> list[Verdict]:
        """A prompt's score is that of its whole text or, if higher, the discounted score of its worst span."""
        scores, verdicts = self._scores(measured), []
        for row, (reading, (first, end)) in enumerate(zip(measured.readings, pairwise(measured.bounds), strict=True)):
            if first == end:
                verdicts.append(reading.verdict(np.nan, self.threshold, None))
                continue
            score = max(scores[first], self.discount.highest(scores[first + 1 : end]) if self.discount else -np.inf)
            cut = int(measured.cut_tokens[first]) if end == first + 1 else 0  # no span read what was cut
            reading = replace(reading, unread=TOO_LONG) if cut else reading
            span, p_value = measured.spans[measured.worst(row, scores)], p_values(np.array(score), self.benign_scores)
            verdicts.append(reading.verdict(score, self.threshold, span, p_value=float(p_value), cut_tokens=cut))
        return verdicts

    def _scores(self, measured: Measured) -> np.ndarray:
        rows = inputs_of(measured.texts, measured.vectors, self.recipe, self.features)
        return self.classifier.score(rows) if measured.texts else np.zeros(0)

    def explain(self, trace: Trace) -> dict[str, float]:
        """How far each feature moved a traced prompt's score from that of an average benign prompt."""
        parts = self.classifier.contributions(
            inputs_of([trace.text], trace.vector[None], self.recipe, self.features)[0]
        )
        if isinstance(self.classifier, TfidfClassifier):
            return {f"“{term}”": by for term, by in zip(self.classifier.terms, parts, strict=True) if by}
        columns = self.recipe.columns(self.features)
        names = np.array(self.recipe.names)[columns].tolist()
        moved = dict(zip(names, parts[: len(names)], strict=True))
        if len(parts) > len(names):
            of_text, of_last = parts[len(names) :].reshape(2, -1).sum(1)
            moved |= {"hidden state of the text": of_text, "hidden state of the last token": of_last}
        return moved

    def save(self, path: str | os.PathLike[str]) -> None:
        """One safetensors file. It names the model, and holds none of its weights."""
        facts = {name: getattr(self, name) for name in _FACTS} | {"recipe": asdict(self.recipe)}
        facts["discount"] = self.discount and asdict(self.discount)
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays |= {f"classifier.{name}": array for name, array in vars(self.classifier).items()}
        _FORMAT.save(path, facts, arrays)

    @classmethod
    def load(cls, source: str | os.PathLike[str] = DEFAULT_FILE) -> Detector:
        """The default detector, or one from a file, from `run:ID`, or from `run:ID/probe` and the like."""
        with _FORMAT.opened(source) as (header, arrays):
            saved = header["recipe"]
            recipe = Recipe(**saved | {"words": tuple(saved["words"]), "sparsity": Sparsity(**saved["sparsity"])})
            learnt = {name.partition(".")[2]: array for name, array in arrays.items() if "." in name}
            parts: dict[str, Any] = {name: (header | arrays)[name] for name in _FACTS + _ARRAYS}
            parts["template"] = tuple(header["template"])
            parts["discount"] = SpanDiscount(**header["discount"]) if header.get("discount") else None
            return cls(**parts, recipe=recipe, classifier=classifier_for(header["features"])(**learnt))

    def __repr__(self) -> str:
        return f"<Detector: {self.features} features on {self.model}, flags above {self.threshold:.3g}>"


@dataclass(frozen=True, repr=False)
class Inspection:
    """`words` has each typed `word`, its `start` and `end`, its `effect`, and its token's `position` in `trace`."""

    verdict: Verdict
    words: pd.DataFrame
    trace: Trace


@dataclass(frozen=True, repr=False)
class Measured:
    """Prompts, read once. Entries `bounds[i]` to `bounds[i + 1]` of the rest are prompt i, then its spans."""

    readings: list[Reading]
    bounds: list[int]
    texts: list[str]
    spans: list[Span]
    vectors: np.ndarray | None
    cut_tokens: np.ndarray

    def worst(self, row: int, scores: np.ndarray) -> int:
        """The entry with the highest score. A whole text that lost its middle stands back for its spans."""
        first, end = self.bounds[row : row + 2]
        first += bool(self.cut_tokens[first]) and end > first + 1
        return first + int(scores[first:end].argmax())


def inputs_of(texts: Sequence[str], vectors: np.ndarray | None, recipe: Recipe, features: str) -> Any:
    """What the classifier of a feature set reads."""
    if features == "length":
        return np.log([[len(text)] for text in texts])
    if vectors is None or features == "tfidf":
        return np.array(texts, object)
    return vectors[:, recipe.columns(features)]


def require_choices(features: str, target_fpr: float) -> None:
    if features not in _DETECTORS:
        raise CutawayError(f"There is no detector {features!r}. {suggest(features, _DETECTORS)}")
    require_rate(target_fpr)
