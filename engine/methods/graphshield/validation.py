"""Fitting: every feature set is scored out of fold after one forward pass, and any of them becomes a detector."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np

from cutaway.engine.errors import CutawayError, counted, suggest
from cutaway.engine.guards import Reading, as_groups, as_labels, as_texts, require_rate
from cutaway.engine.inputs.schemas.prompts import link_groups
from cutaway.engine.methods.graphshield.classifiers import (
    Fit,
    assign_folds,
    choose_anchor_rows,
    classifier_for,
    nested_thresholds,
    out_of_fold_scores,
    require_both_classes,
)
from cutaway.engine.methods.graphshield.detector import Detector, inputs_of, require_choices
from cutaway.engine.methods.graphshield.features import ANCHOR_WORDS, FEATURE_SETS, Recipe
from cutaway.engine.methods.graphshield.graph import Sparsity
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.spans import SpanDiscount, distinct_parts
from cutaway.engine.stats import conformal_threshold, rows_needed

_MOST_ROWS = 20_000  # a kernel machine's cost grows faster than the square of this
_MOST_SPANS, _SPANS_PER_ROW = 500, 20  # of benign rows, to set the discount
_SPAN_SHARE = 0.25  # of the false-alarm rate: what a prompt's spans may add to it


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
        rows = [Reading.of(text).text for text in as_texts(texts, "detector")]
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
        from cutaway.engine.models.states import attention_layers

        given = model if tokenizer is None else (model, tokenizer)
        loaded = load_language_model(given, device, dtype, progress, check=attention_layers)
        learning = partial(progress.stage, "Learning two anchors")
        directions = FeatureExtractor(loaded, recipe).learn_directions(*self._anchor_rows, learning)
        # Rounded as they are saved, so that a loaded detector gives these very features.
        self._directions = directions.astype(np.float16)
        self.extractor = FeatureExtractor(loaded, recipe, self._directions)
        progress.stage(stage := f"Reading {len(self._texts):,} prompts")
        count = partial(progress.stage, stage)
        self._vectors, self.cut_tokens = self.extractor.measure(self._texts, count, cached=True)
        self._spans = self._benign_spans()
        count = partial(progress.stage, "Reading benign sentences")
        self._span_vectors = self.extractor.measure(list(self._spans), count, cached=True)[0]
        self._check, self._scores = progress.check, dict[str, np.ndarray]()
        return self

    def _benign_spans(self) -> dict[str, int]:
        """A sample of the benign rows' spans, each with its row's fold. A row of one sentence is its own span."""
        spans: dict[str, int] = {}
        for row in np.random.default_rng(0).permutation(np.flatnonzero(~self.flagged)):
            text = self._texts[row]
            parts = list(distinct_parts(text, self.extractor.spans(text) or [])) or [text]
            spans |= dict.fromkeys(parts[:: len(parts) // _SPANS_PER_ROW + 1], self.folds[row])
            if len(spans) >= _MOST_SPANS:
                break
        return spans

    def inputs(self, features: str) -> np.ndarray:
        """What the classifier of one of `FEATURES` reads."""
        if features not in self.FEATURES:
            raise CutawayError(f"There is no feature set {features!r}. {suggest(features, self.FEATURES)}")
        return inputs_of(self._texts, self._vectors, self.extractor.recipe, features)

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

        require_choices(features, target_fpr)
        model, scores = self.extractor.model, self.scores(features)
        threshold = conformal_threshold(scores[~self.flagged], target_fpr)
        detector = Detector(
            features=features,
            threshold=threshold,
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
            discount=SpanDiscount.fit(self._span_scores(features), _SPAN_SHARE * target_fpr, threshold),
        )
        detector._extractor = self.extractor
        return detector

    def _span_scores(self, features: str) -> np.ndarray:
        rows, folds, scores = self.inputs(features), np.array(list(self._spans.values())), []
        spans = inputs_of(list(self._spans), self._span_vectors, self.extractor.recipe, features)
        for fold in np.unique(folds):
            self._check()
            rest = self.folds != fold
            scores.append(self._fitter(features)(rows[rest], self.flagged[rest]).score(spans[folds == fold]))
        return np.concatenate(scores)

    def notes(self, target_fpr: float) -> list[str]:
        """What a user should know before relying on the threshold."""
        notes, benign, limit = [], int((~self.flagged).sum()), self.extractor.limit
        if not (model := self.extractor.model).tokenizer.chat_template:
            notes.append(
                f"{model.name} has no chat template, so it read each prompt as plain text to continue. "
                "The method is meant for chat models."
            )
        if cut := int((self.cut_tokens > 0).sum()):
            notes.append(
                f"The fit learnt from the start and the end of {counted(cut, 'prompt')} past {limit:,} tokens "
                "(see cut_tokens). The detector reads such prompts whole."
            )
        if benign < (needed := rows_needed(target_fpr)):
            notes.append(
                f"A false-alarm rate of {target_fpr:.2%} needs {needed:,} benign rows, and there are {benign:,}. "
                f"The threshold is the highest benign score, which promises only {1 / (benign + 1):.1%}."
            )
        return notes

    def _fitter(self, features: str) -> Fit:
        fit = classifier_for(features).fit
        return partial(fit, graph_columns=len(self.extractor.recipe.names)) if features == "extended" else fit
