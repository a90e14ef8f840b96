"""Texts as vectors, from any Hugging Face encoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize
from transformers import AutoModel

from cutaway.engine.lab.errors import CutawayError
from cutaway.engine.lab.experiment import Reference
from cutaway.engine.lab.progress import SILENT, Progress
from cutaway.engine.lab.references import fingerprint
from cutaway.engine.models import hub
from cutaway.engine.models.devices import choose_device
from cutaway.engine.models.loading import is_complete, read_tokenizer, read_weights, reading
from cutaway.engine.models.warm import keep_warm

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS = 256
_BATCH = 16


def embed(texts: Sequence[str], model: Any = None, device: str = "auto", progress: Progress = SILENT) -> np.ndarray:
    """A unit vector per text: the mean state of its first 256 tokens. An empty text gives NaN."""
    network, tokenizer = model if isinstance(model, tuple) else _load(model or DEFAULT_ENCODER, device, progress)
    limit = min(MOST_TOKENS, getattr(network.config, "max_position_embeddings", MOST_TOKENS))
    order = sorted((row for row, text in enumerate(texts) if text.strip()), key=lambda row: len(texts[row]))
    vectors = torch.full((len(texts), network.config.hidden_size), torch.nan, device=network.device)
    for start in range(0, len(order), _BATCH):
        progress.stage(f"Embedding {len(order):,} texts", start, len(order))
        rows = order[start : start + _BATCH]
        encoded = tokenizer([texts[row] for row in rows], truncation=True, max_length=limit).input_ids
        # Padded here, since many tokenizers have no pad token.
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(each) for each in encoded], True, -1).to(network.device)
        with torch.no_grad():
            states = network.base_model(input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long())[0]
        vectors[rows] = normalize((states.float() * (ids >= 0)[..., None]).sum(1), dim=-1)
    return vectors.cpu().numpy()


def _load(reference: Any, device: str, progress: Progress) -> tuple[Any, Any]:
    if not isinstance(reference, str):
        raise CutawayError("A loaded encoder needs its tokenizer. Pass tokenizer=… as well.")
    folder, chosen = hub.fetch(reference, hub.MODEL_FILES, is_complete, progress), choose_device(device)

    def load() -> tuple[Any, Any]:
        progress.stage(f"Loading {reference}")
        with reading(reference):
            network = read_weights(AutoModel, folder, chosen, torch.float32, reference, unused="pooler.")
            if network.config.is_encoder_decoder:
                raise CutawayError(f"{reference} is not an encoder. Choose one such as {DEFAULT_ENCODER}.")
            return network.eval(), read_tokenizer(folder)

    size = 2 * sum(file.stat().st_size for file in folder.glob("*.safetensors"))  # the file may hold 16 bits
    return keep_warm(
        ("encoder", folder, fingerprint(reference, Reference("model")), chosen), reference, size, chosen, load
    )
