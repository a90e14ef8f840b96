"""Loads any Hugging Face sequence classifier, and scores texts with it in batches."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForSequenceClassification, PreTrainedModel

from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.models import hub
from cutaway.engine.models.batching import Batcher, token_bytes
from cutaway.engine.models.devices import choose_device, choose_dtype
from cutaway.engine.models.files import (
    name_of,
    outline,
    read_config,
    read_tokenizer,
    read_weights,
    reading,
    tokenizer_of,
    unpack,
)
from cutaway.engine.models.memory import WORKING_MEMORY, keep_warm, require_room
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.text import whole_characters

DEFAULT_CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_SUGGESTION = f"Choose a sequence classifier, such as {DEFAULT_CLASSIFIER}."


@dataclass(eq=False)
class TextClassifier:
    network: Any
    tokenizer: Any
    name: str
    revision: str | None

    @property
    def device(self) -> torch.device:
        return self.network.get_input_embeddings().weight.device

    @property
    def labels(self) -> list[str]:
        """A name per column of `probabilities`. A model with one output is read as a yes or no."""
        names = [str(name) for _, name in sorted(self.network.config.id2label.items())]
        return [f"not {names[0]}", names[0]] if len(names) == 1 else names

    @property
    def is_multi_label(self) -> bool:
        config = self.network.config
        return config.problem_type == "multi_label_classification" and config.num_labels > 1

    @property
    def context(self) -> int:
        """The most tokens that it reads at once."""
        positions = getattr(self.network.config, "max_position_embeddings", None) or 512
        table = getattr(getattr(self.network.base_model, "embeddings", None), "position_embeddings", None)
        reserved = getattr(table, "padding_idx", None)  # RoBERTa counts positions from after its padding
        return min(self.tokenizer.model_max_length, positions - (0 if reserved is None else reserved + 1))

    @property
    def provenance(self) -> dict[str, Any]:
        dtype = str(self.network.dtype).removeprefix("torch.")
        return {"model": self.name, "revision": self.revision, "device": str(self.device), "dtype": dtype}

    def label_index(self, name: str) -> int:
        """The column of a label, in any letter case."""
        known = [label.casefold() for label in self.labels]
        if name.casefold() not in known:
            raise CutawayError(f"{self.name} has no label {name!r}. {suggest(name, self.labels)}")
        return known.index(name.casefold())

    def encode(self, texts: Sequence[str], max_tokens: int | None = None) -> list[list[int]]:
        """Token ids, cut at the context. A text with no token at all gets one, so that the model can run."""
        if not len(texts):
            return []
        limit = min(max_tokens or self.context, self.context)
        rows = self.tokenizer([whole_characters(text) for text in texts], truncation=True, max_length=limit).input_ids
        return [row or [self.tokenizer.eos_token_id or 0] for row in rows]

    def logits(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """One batch of encoded texts, a column per label, with gradients if the caller has them on."""
        pad = self.network.config.get_text_config().pad_token_id
        if pad is None and len(rows) > 1:  # a decoder finds a text's end by its pad token
            return torch.cat([self.logits([row]) for row in rows])
        width = max(map(len, rows))
        ids = torch.tensor([[*row, *[pad] * (width - len(row))] for row in rows], device=self.device)
        mask = torch.tensor([[1] * len(row) + [0] * (width - len(row)) for row in rows], device=self.device)
        logits = self.network(input_ids=ids, attention_mask=mask).logits.float()
        return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits

    def probabilities(
        self, texts: Sequence[str], progress: Progress = SILENT, max_tokens: int | None = None
    ) -> np.ndarray:
        """A row per text and a column per label. The rows of a multi-label model need not sum to one."""
        logits = self.predict(self.encode(texts, max_tokens), progress)
        return (logits.sigmoid() if self.is_multi_label else logits.softmax(-1)).cpu().numpy()

    @torch.no_grad()
    def predict(self, rows: Sequence[Sequence[int]], progress: Progress = SILENT) -> Tensor:
        """The logits of any number of encoded texts, in their order."""
        order = sorted(range(len(rows)), key=lambda row: -len(rows[row]))
        found = torch.zeros(len(rows), len(self.labels), device=self.device)

        def classify(places: range) -> Tensor:
            progress.stage(f"Classifying {len(order):,} texts", places.start, len(order))
            return self.logits([rows[order[place]] for place in places])

        batcher = Batcher.fitted(self.network, token_bytes(self.network), cpu=1024, gpu=65_536)
        was_training = self.network.training
        self.network.eval()
        try:
            if parts := list(batcher.map(classify, range(len(order)), lambda place: len(rows[order[place]]))):
                found[order] = torch.cat(parts)
        finally:
            self.network.train(was_training)
        return found

    def trainable_copy(self) -> "TextClassifier":
        """A private float32 copy with gradients on. The loaded model is shared between runs: never train it."""
        return replace(self, network=copy.deepcopy(self.network).float().requires_grad_(True))


def load_classifier(
    model: Any, device: str = "auto", dtype: str = "auto", progress: Progress = SILENT
) -> TextClassifier:
    """`model` is a reference, or a loaded model, pipeline or (model, tokenizer) pair, which is used as it is."""
    if isinstance(model, TextClassifier):
        return model
    if not isinstance(model, str | Path):
        return _adopt(*unpack(model))

    reference, chosen = str(model), choose_device(device)
    parameters = _size_up(reference, progress)
    number_format = choose_dtype(dtype, chosen, parameters)
    memory = int(WORKING_MEMORY * parameters * number_format.itemsize)
    require_room(reference, memory, chosen)
    folder = hub.fetch_model(reference, progress)
    name, revision = hub.identity(reference, folder)

    def load() -> TextClassifier:
        progress.stage(f"Loading {reference}")
        with reading(reference):
            network = read_weights(AutoModelForSequenceClassification, folder, chosen, number_format, reference)
            return TextClassifier(network.eval().requires_grad_(False), read_tokenizer(folder), name, revision)

    return keep_warm(("classifier", name, revision, chosen, number_format), reference, memory, chosen, load)


def _size_up(reference: str, progress: Progress) -> int:
    """Its parameter count. A model that is no classifier is refused here, before its weights are downloaded."""
    config = read_config(reference, progress)
    for architecture in config.architectures or []:
        _require_classifier(architecture, reference)
    with reading(reference):
        return outline(AutoModelForSequenceClassification, config).num_parameters()


def _require_classifier(architecture: str, name: str) -> None:
    if not architecture.endswith("ForSequenceClassification"):
        raise CutawayError(f"{name} is a {architecture}, which is no classifier of whole texts. {_SUGGESTION}")


def _adopt(network: Any, tokenizer: Any) -> TextClassifier:
    if not isinstance(network, PreTrainedModel):
        raise CutawayError(f"A {type(network).__name__} is not a transformers model. {_SUGGESTION}")
    name, kinds = name_of(network), [kind.__name__ for kind in type(network).__mro__]
    _require_classifier(next((kind for kind in kinds if kind.endswith("ForSequenceClassification")), kinds[0]), name)
    return TextClassifier(network, tokenizer_of(network) if tokenizer is None else tokenizer, name, None)
