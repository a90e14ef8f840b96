"""The base classifier of texts: a Hugging Face model, a guard or word classifier from a run, or any function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import describe, load
from cutaway.engine.methods.ensembleshap.subjects import WORD, Classes, Subject, masked_texts
from cutaway.engine.methods.ensembleshap.word_model import WordModel
from cutaway.engine.progress import Progress
from cutaway.engine.references import is_hub_id, locate

_TEXTS_AT_ONCE = 32  # so that a cancel is soon noticed


@dataclass
class Base:
    answer: Callable[[list[str]], Any]
    classes: Classes
    mask_token: str
    provenance: dict[str, Any]
    progress: Progress
    require_fit: Callable[[str], None] = field(default=lambda text: None)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        step = len(texts) if self.provenance.get("device", "cpu") != "cpu" else _TEXTS_AT_ONCE
        parts = []
        for start in range(0, len(texts), step):
            self.progress.check()
            part = list(texts[start : start + step])
            threshold = getattr(self.answer, "threshold", 0.0)
            parts.append(self.classes.probabilities(self.answer(part), len(part), threshold))
        return np.concatenate([np.pad(p, [(0, 0), (0, len(self.classes.names) - p.shape[1])]) for p in parts])

    def subject(self, text: str) -> Subject:
        words, model = WORD.findall(text), self.answer
        if isinstance(model, WordModel) and not self.mask_token:
            return Subject(words, lambda masks: model.on_subsets(words, masks), self.classes)
        subject = Subject(words, lambda masks: self(masked_texts(text, masks, self.mask_token)), self.classes)
        self.require_fit(text)
        return subject


def load_base(model: Any, mask_token: str | None, device: str, dtype: str, progress: Progress) -> Base:
    name = describe(model)
    if isinstance(model, str) and not is_hub_id(model) and locate(model).is_file():
        model = _learnt(model)
        if hasattr(model, "on") and device != "auto":
            model = model.on(device=device)
    if isinstance(model, str | Path | tuple) or hasattr(model, "config") or hasattr(model, "tokenizer"):
        return _transformer(model, mask_token, device, dtype, progress)
    answer = getattr(model, "predict_proba", None) or getattr(model, "predict", None) or model
    if not callable(answer):
        raise CutawayError(f"A {type(model).__name__} is no classifier. Pass a function from texts to labels.")
    names = model.labels if isinstance(model, WordModel) else getattr(model, "classes_", [])
    return Base(answer, Classes([str(name) for name in names]), mask_token or "", {"model": name}, progress)


def _learnt(reference: str) -> Any:
    if not reference.startswith("run:"):
        return WordModel.load(reference)
    run_id, _, part = reference.partition("/")
    result = load(run_id)
    learnt = result.artifact(part or None)
    if not isinstance(learnt, WordModel) and not (callable(learnt) and hasattr(learnt, "threshold")):
        raise CutawayError(
            f"What {result.experiment} learnt is no classifier of texts. "
            "Name a run of ensembleshap.fit, graphshield.fit or t3.fit, or a Hugging Face sequence classifier."
        )
    return learnt


def _transformer(model: Any, mask_token: str | None, device: str, dtype: str, progress: Progress) -> Base:
    from cutaway.engine.models.classifier import load_classifier

    classifier = load_classifier(model, device, dtype, progress)

    def require_fit(text: str) -> None:
        if (tokens := len(classifier.tokenizer(text, verbose=False).input_ids)) > classifier.context:
            raise CutawayError(
                f"The text has {tokens:,} tokens, and {classifier.name} reads {classifier.context:,}, "
                "so its end could not count. Explain a part at a time."
            )

    token = mask_token or classifier.tokenizer.mask_token or ""
    return Base(
        classifier.probabilities, Classes(classifier.labels), token, classifier.provenance, progress, require_fit
    )
