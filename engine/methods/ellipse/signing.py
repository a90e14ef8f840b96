"""Logprobs as message authentication: a model signs a text by writing it, and its key verifies each token."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.ellipse.checking import check
from cutaway.engine.methods.ellipse.key import Key
from cutaway.engine.models.generation import forward
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import SILENT, Progress

_SAMPLED_FROM = 8  # the likeliest tokens. Few, so that a small model's text stays readable.


@dataclass(frozen=True)
class Message:
    """Tokens, each with the logprob vector that it was drawn from. A vector's place on the ellipse is its tag."""

    prompt_ids: list[int]
    ids: list[int]
    logprobs: np.ndarray  # float32, a row per token

    def __post_init__(self) -> None:
        if len(self.ids) != len(self.logprobs):
            raise CutawayError(f"A message of {len(self.ids)} tokens needs as many vectors, not {len(self.logprobs)}.")

    def digests(self) -> list[str]:
        """What the signer logs: a hash of each vector with its token and all the tokens before it."""
        text = np.array([len(self.prompt_ids), *self.prompt_ids, *self.ids], "<i8")
        return [
            hashlib.sha256(text[: len(self.prompt_ids) + n + 2].tobytes() + row.astype("<f4").tobytes()).hexdigest()
            for n, row in enumerate(self.logprobs)
        ]


def sign(
    model: Any, prompt: str, tokens: int = 16, seed: int = 0, progress: Progress = SILENT, *, temperature: float = 1.0
) -> Message:
    """Let a model continue a prompt by exactly `tokens` tokens. A prompt too long for the model keeps its end.

    Signing takes no extra step: every output is already on the ellipse.
    """
    if tokens < 1 or not temperature > 0:
        raise CutawayError(f"Cannot write {tokens} tokens at temperature {temperature}. Both must be above 0.")
    model = load_language_model(model)
    room = (model.context or 2048) - tokens
    if room < 1:
        raise CutawayError(f"{model.name} reads {model.context} tokens at most. Ask for fewer than that.")
    prompt_ids = model.tokenizer(prompt, verbose=False).input_ids[-room:]
    if not prompt_ids:
        raise CutawayError("The prompt is empty. Type some text.")
    generator = torch.Generator().manual_seed(seed)
    special = torch.tensor(model.tokenizer.all_special_ids, dtype=torch.long)
    ids: list[int] = []
    rows, cache = [], None
    with model.in_use():
        for step in range(tokens):
            progress.stage(f"{model.name} writes", step, tokens)
            unread = prompt_ids + ids if cache is None else ids[-1:]
            output = forward(model, torch.tensor([unread], device=model.device), cache)
            cache = getattr(output, "cache", None)
            rows.append((output.logits[0, -1].float() / temperature).log_softmax(0).cpu())
            likeliest = rows[-1].index_fill(0, special, -torch.inf)[: len(model.tokenizer)].topk(_SAMPLED_FROM)
            ids.append(int(likeliest.indices[torch.multinomial(likeliest.values.softmax(0), 1, generator=generator)]))
    return Message(prompt_ids, ids, torch.stack(rows).numpy())


def verify(key: Key, message: Message, log: Collection[str] | None = None) -> pd.DataFrame:
    """A row per token. `accepted` says that the key's model made the vector, and `logged` that it made it here."""
    table = check(key, message.logprobs)[["distance", "residual", "accepted"]]
    return table if log is None else table.assign(logged=[digest in log for digest in message.digests()])
