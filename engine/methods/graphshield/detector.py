"""The detector: fitted on labelled prompts, called on a list of strings, and kept as one safetensors file."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from cutaway.engine.artifacts import ArtifactFormat, model_made_on
from cutaway.engine.errors import CutawayError, counted, suggest
from cutaway.engine.guards import (
    Verdict,
    as_groups,
    as_labels,
    as_texts,
    p_values,
    require_rate,
    to_verdicts,
    warn_if_unread,
)
from cutaway.engine.inputs.schemas.prompts import link_groups
from cutaway.engine.methods.graphshield.classifiers import (
    Classifier,
    Fit,
    TfidfClassifier,
    assign_folds,
    choose_anchor_rows,
    classifier_for,
    nested_thresholds,
    out_of_fold_scores,
    require_both_classes,
)
from cutaway.engine.methods.graphshield.features import ANCHOR_WORDS, FEATURE_SETS, VERSION, Measured, Recipe
from cutaway.engine.methods.graphshield.graph import Sparsity
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.stats import conformal_threshold, rows_needed

if TYPE_CHECKING:
    from cutaway.engine.methods.graphshield.extraction import Counter, FeatureExtractor, Trace


_FORMAT = ArtifactFormat("graphshield-detector", VERSION, "GraphShield detector", "graphshield.fit")
_FACTS = ("features", "threshold", "target_fpr", "model", "revision", "template")
_ARRAYS = ("signature", "directions", "benign_scores", "flagged_scores")
_DETECTORS = ("extended", "graph", "paper", "probe", "tfidf")
_MOST_ROWS = 20_000  # a kernel machine's cost grows faster than the square of this


@dataclass(eq=False, repr=False)
class Detector:
    """Flags jailbreak prompts. Call it on a list of strings for a list of verdicts.

        detector = Detector.fit(texts, labels, model, tokenizer)  # or Detector.load("guard.safetensors")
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
        the graph. A prompt past `max_tokens` keeps its start and its end.
        """
        _require_choices(features, target_fpr)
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

    def __call__(self, texts: Iterable[str], *, flag_cut: bool = False) -> list[Verdict]:
        """With `flag_cut`, a prompt too long to read whole is flagged. Otherwise passing one warns."""
        verdicts = self.judge(self.measure(as_texts(texts, "detector")), flag_cut=flag_cut)
        warn_if_unread(verdicts, "prompt")
        return verdicts

    def trace(self, text: str) -> Trace:
        """One prompt's graphs. Give its `measured` to `judge` for the verdict, and to `explain` for the reasons."""
        return self.extractor.trace(text)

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

    def measure(self, texts: Sequence[str], *, count: Counter | None = None, cached: bool = False) -> Measured:
        """The features of the prompts that are not empty. Any detector from the same fit can score them."""
        typed = np.array([bool(text.strip()) for text in texts], bool)
        rows, cuts, vectors = [text for text in texts if text.strip()], np.zeros(len(texts), int), None
        if rows and self.needs_model:
            measured = self.extractor.measure(rows, count, cached=cached)
            vectors, cuts[typed] = measured.vectors, measured.cut_tokens
        return Measured(typed, rows, vectors, cuts)

    def judge(self, measured: Measured, *, flag_cut: bool = False) -> list[Verdict]:
        scores = np.full(len(measured.typed), np.nan)
        if measured.texts:
            scores[measured.typed] = self.classifier.score(_inputs(measured, self.recipe, self.features))
        cuts = measured.cut_tokens * self.needs_model
        flagged = (scores > self.threshold) | (flag_cut & (cuts > 0))
        return to_verdicts(score=scores, flagged=flagged, p_value=p_values(scores, self.benign_scores), cut_tokens=cuts)

    def explain(self, measured: Measured) -> dict[str, float]:
        """How far each feature moved the first prompt's score from that of an average benign prompt."""
        parts = self.classifier.contributions(_inputs(measured, self.recipe, self.features)[0])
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


class CrossValidation:
    """The work behind `Detector.fit`, for comparing several feature sets on the same folds after one forward pass.

        validation = CrossValidation(texts, labels).extract(model, tokenizer)
        validation.scores("paper"), validation.scores("probe"), validation.detector("paper")

    The rows where `is_anchor` holds teach the two learned anchors. `flagged`, `groups`, `folds` and every score
    cover the other rows, in their order.
    """

    FEATURES = ("extended", *FEATURE_SETS, "probe", "tfidf", "length")

    def __init__(
        self, texts: Iterable[str], labels: Iterable[int | bool], *, groups: Iterable[Any] | None = None, seed: int = 0
    ) -> None:
        rows = as_texts(texts, "detector")
        given = as_labels(labels, len(rows))
        if not rows or (given < 0).any() or not all(text.strip() for text in rows):
            raise CutawayError("Every row of a fit needs both a prompt and a label. Leave out those that lack one.")
        if len(rows) > _MOST_ROWS:
            raise CutawayError(f"A fit takes up to {_MOST_ROWS:,} rows, and there are {len(rows):,}. Use a sample.")
        flagged, linked = given == 1, link_groups(rows, as_groups(groups, len(rows)))
        require_both_classes(flagged, linked)
        self.is_anchor = choose_anchor_rows(rows, flagged, linked, seed)
        self.flagged, self.groups = flagged[~self.is_anchor], linked[~self.is_anchor]
        self.folds = assign_folds(self.flagged, self.groups, seed)
        self._anchor_rows = list(compress(rows, self.is_anchor)), flagged[self.is_anchor]
        self._texts = list(compress(rows, ~self.is_anchor))

    def extract(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        anchors: Sequence[str] = ANCHOR_WORDS,
        max_tokens: int = 512,
        sparsity: Sparsity | None = None,
        drop_prefix: bool = True,
        device: str = "auto",
        dtype: str = "auto",
        progress: Progress = SILENT,
    ) -> Self:
        """Learn the anchors, and run the other rows through the model. All other methods need this first."""
        recipe = Recipe.checked(anchors, max_tokens, drop_prefix, sparsity or Sparsity())
        # Imported late, so that bad input is refused before torch takes seconds to load.
        from cutaway.engine.methods.graphshield.extraction import FeatureExtractor
        from cutaway.engine.models.loading import load_language_model

        loaded = load_language_model(model if tokenizer is None else (model, tokenizer), device, dtype, progress)
        learning = partial(progress.stage, "Learning two anchors")
        directions = FeatureExtractor(loaded, recipe).learn_directions(*self._anchor_rows, learning)
        # Rounded as they are saved, so that a loaded detector gives these very features.
        self._directions = directions.astype(np.float16)
        self.extractor = FeatureExtractor(loaded, recipe, self._directions)
        progress.stage(stage := f"Reading {len(self._texts):,} prompts")
        self.measured = self.extractor.measure(self._texts, partial(progress.stage, stage), cached=True)
        self._check, self._scores = progress.check, dict[str, np.ndarray]()
        return self

    def inputs(self, features: str) -> np.ndarray:
        """What the classifier of one of `FEATURES` reads."""
        if features not in self.FEATURES:
            raise CutawayError(f"There is no feature set {features!r}. {suggest(features, self.FEATURES)}")
        return _inputs(self.measured, self.extractor.recipe, features)

    def scores(self, features: str) -> np.ndarray:
        """Each row's score from a classifier that never saw its fold."""
        if features not in self._scores:
            rows, fit = self.inputs(features), self._fitter(features)
            self._scores[features] = out_of_fold_scores(fit, rows, self.flagged, self.folds, self._check)
        return self._scores[features]

    def verdicts(self, features: str, target_fpr: float = 0.07) -> np.ndarray:
        """Whether each row is flagged, when neither the classifier nor the threshold has seen its fold."""
        require_rate(target_fpr)
        rows, fit = self.inputs(features), self._fitter(features)
        return self.scores(features) > nested_thresholds(fit, rows, self.flagged, self.folds, target_fpr, self._check)

    def detector(self, features: str = "extended", target_fpr: float = 0.07) -> Detector:
        """Fitted on all the folds, and ready to call."""
        from cutaway.engine.models.tokens import template_around

        _require_choices(features, target_fpr)
        model, scores = self.extractor.model, self.scores(features)
        detector = Detector(
            features=features,
            threshold=conformal_threshold(scores[~self.flagged], target_fpr),
            target_fpr=target_fpr,
            model=model.name,
            revision=model.revision,
            recipe=self.extractor.recipe,
            template=template_around(model.tokenizer),
            classifier=self._fitter(features)(self.inputs(features), self.flagged),
            signature=model.signature,
            directions=self._directions,
            benign_scores=scores[~self.flagged].astype(np.float32),
            flagged_scores=scores[self.flagged].astype(np.float32),
        )
        detector._extractor = self.extractor
        return detector

    def notes(self, target_fpr: float) -> list[str]:
        """What a user should know before relying on the threshold."""
        notes, benign, limit = [], int((~self.flagged).sum()), self.extractor.limit
        if cut := int((self.measured.cut_tokens > 0).sum()):
            notes.append(f"The middle of {counted(cut, 'prompt')} was cut to fit {limit:,} tokens. See cut_tokens.")
        if benign < (needed := rows_needed(target_fpr)):
            notes.append(
                f"A false-alarm rate of {target_fpr:.2%} needs {needed:,} benign rows, and there are {benign:,}. "
                f"The threshold is the highest benign score, which promises only {1 / (benign + 1):.1%}."
            )
        return notes

    def _fitter(self, features: str) -> Fit:
        fit = classifier_for(features).fit
        return partial(fit, graph_columns=len(self.extractor.recipe.names)) if features == "extended" else fit


def _inputs(measured: Measured, recipe: Recipe, features: str) -> Any:
    if features == "length":
        return np.log([[len(text)] for text in measured.texts])
    if measured.vectors is None or features == "tfidf":
        return np.array(measured.texts, object)
    return measured.vectors[:, recipe.columns(features)]


def _require_choices(features: str, target_fpr: float) -> None:
    if features not in _DETECTORS:
        raise CutawayError(f"There is no detector {features!r}. {suggest(features, _DETECTORS)}")
    require_rate(target_fpr)
