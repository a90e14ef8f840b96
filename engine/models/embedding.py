"""Texts as vectors, from any Hugging Face encoder.

sentence-transformers gives the same vectors, but is slower on a CPU and adds seconds of imports, so it is not used.
"""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoModel

from cutaway.engine.errors import CutawayError
from cutaway.engine.models import hub
from cutaway.engine.models.batching import Batcher, token_bytes
from cutaway.engine.models.devices import choose_device
from cutaway.engine.models.files import name_of, read_tokenizer, read_weights, reading
from cutaway.engine.models.memory import keep_warm
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.text import whole_characters

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS = 256
_POOLING_FILE = "1_Pooling/config.json"  # where sentence-transformers says how a model pools
_SPARE_TOKENS = 12  # for special tokens, a prefix, and a word cut in two


@dataclass(eq=False)
class Encoder:
    network: Any
    tokenizer: Any
    name: str
    revision: str | None = None
    pooling: str = "mean"  # or "cls" or "last"

    @property
    def limit(self) -> int:
        """The most tokens of a text that it reads."""
        return min(MOST_TOKENS, getattr(self.network.config, "max_position_embeddings", MOST_TOKENS))

    @property
    def prefix(self) -> str:
        """The E5 family was trained with one."""
        return "query: " if re.search(r"(^|[/-])e5-[^/]*$", self.name.lower()) else ""

    def windows(self, text: str) -> list[tuple[int, int]]:
        """Character spans that cover the text in equal parts, each short enough to be read whole."""
        room = max(self.limit - _SPARE_TOKENS, self.limit // 2)
        if len(text.encode(errors="replace")) <= room:
            return [(0, len(text))]
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        offsets = encoded["offset_mapping"]
        parts = math.ceil(len(offsets) / room)
        cuts = sorted({0, *(offsets[len(offsets) * part // parts][0] for part in range(1, parts)), len(text)})
        return list(pairwise(cuts))

    def embed(self, texts: Sequence[str], progress: Progress = SILENT) -> np.ndarray:
        """A unit vector per text, from its first `limit` tokens. An empty text gives NaN."""
        device = self.network.device
        vectors = torch.full((len(texts), self.network.config.hidden_size), torch.nan, device=device)
        rows = [row for row, text in enumerate(texts) if text.strip()]
        asked = [self.prefix + whole_characters(texts[row]) for row in rows]
        encoded = self.tokenizer(asked, truncation=True, max_length=self.limit).input_ids if rows else []
        waiting = sorted(zip(rows, encoded, strict=True), key=lambda pair: -len(pair[1]))

        def pool(places: range) -> Tensor:
            progress.stage(f"Embedding {len(waiting):,} texts", places.start, len(waiting))
            # Padded here, since many tokenizers have no pad token.
            ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(waiting[n][1] or [0]) for n in places], True, -1)
            return self._pooled(ids.to(device))

        batcher = Batcher.fitted(self.network, token_bytes(self.network), cpu=1024, gpu=65_536)
        if parts := list(batcher.map(pool, range(len(waiting)), lambda place: len(waiting[place][1]))):
            vectors[[row for row, _ in waiting]] = torch.cat(parts)
        return vectors.cpu().numpy()

    def _pooled(self, ids: Tensor) -> Tensor:
        present = ids >= 0
        with torch.no_grad():
            states = self.network.base_model(input_ids=ids.clamp(min=0), attention_mask=present.long())[0].float()
        if self.pooling == "mean":
            return normalize((states * present[..., None]).sum(1), dim=-1)
        position = present.sum(1) - 1 if self.pooling == "last" else 0
        return normalize(states[torch.arange(len(ids), device=ids.device), position], dim=-1)


def embed(texts: Sequence[str], model: Any = None, device: str = "auto", progress: Progress = SILENT) -> np.ndarray:
    """A unit vector per text, from its first 256 tokens. An empty text gives NaN."""
    return load_encoder(model or DEFAULT_ENCODER, device, progress).embed(texts, progress)


def load_encoder(model: Any, device: str = "auto", progress: Progress = SILENT) -> Encoder:
    """`model` is a reference, or a (model, tokenizer) pair, which is used as it is."""
    if isinstance(model, Encoder):
        return model
    if isinstance(model, tuple):
        return Encoder(model[0], model[1], name_of(model[0]))
    if not isinstance(model, str | Path):
        raise CutawayError("A loaded encoder needs its tokenizer. Pass tokenizer=… as well.")
    reference, chosen = str(model), choose_device(device)
    folder = hub.fetch_model(reference, progress, _POOLING_FILE)
    name, revision = hub.identity(reference, folder)

    def load() -> Encoder:
        progress.stage(f"Loading {reference}")
        with reading(reference):
            network = read_weights(AutoModel, folder, chosen, torch.float32, reference, unused="pooler.")
            if network.config.is_encoder_decoder or network.main_input_name != "input_ids":
                raise CutawayError(f"{reference} is not an encoder of text. Choose one such as {DEFAULT_ENCODER}.")
            return Encoder(network.eval(), read_tokenizer(folder), name, revision, _pooling(folder))

    return keep_warm(("encoder", folder, revision, chosen), reference, hub.float32_size(folder), chosen, load)


def _pooling(folder: Path) -> str:
    declared = json.loads((folder / _POOLING_FILE).read_bytes()) if (folder / _POOLING_FILE).is_file() else {}
    if declared.get("pooling_mode_cls_token") or declared.get("pooling_mode") == "cls":
        return "cls"
    return "last" if declared.get("pooling_mode_lasttoken") or declared.get("pooling_mode") == "lasttoken" else "mean"
