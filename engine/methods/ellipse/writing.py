"""Makes genuine outputs: a model writes, or reads, and each step's logprobs are kept."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.models.batching import Batcher, token_bytes
from cutaway.engine.models.generation import forward
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import SILENT, Progress

_SAMPLED_FROM = 8  # the likeliest tokens. Few, so that a small model's text stays readable.
_READING_LENGTH = 32


class Written(NamedTuple):
    prompt_ids: list[int]
    ids: list[int]
    logprobs: np.ndarray  # float32, a row per token: the vector that it was drawn from


def write(
    model: LanguageModel, prompt: str, count: int, seed: int, temperature: float = 1.0, progress: Progress = SILENT
) -> Written:
    """Continue a text by exactly `count` tokens. A prompt too long for the model keeps its end."""
    room = (model.context or 2048) - count
    if room < 1:
        raise CutawayError(f"{model.name} reads {model.context} tokens at most. Ask for fewer than that.")
    prompt_ids = model.tokenizer(prompt, verbose=False).input_ids[-room:]
    if not prompt_ids:
        raise CutawayError("The prompt is empty. Type some text.")
    generator, special = (
        torch.Generator().manual_seed(seed),
        torch.tensor(model.tokenizer.all_special_ids, dtype=torch.long),
    )
    ids: list[int] = []
    rows, cache = [], None
    with model.in_use():
        for step in range(count):
            progress.stage(f"{model.name} writes", step, count)
            unread = prompt_ids + ids if cache is None else ids[-1:]
            output = forward(model, torch.tensor([unread], device=model.device), cache)
            cache = getattr(output, "cache", None)
            rows.append((output.logits[0, -1].float() / temperature).log_softmax(0).cpu())
            likeliest = rows[-1].index_fill(0, special, -torch.inf)[: len(model.tokenizer)].topk(_SAMPLED_FROM)
            ids.append(int(likeliest.indices[torch.multinomial(likeliest.values.softmax(0), 1, generator=generator)]))
    return Written(prompt_ids, ids, torch.stack(rows).numpy())


def read(
    model: LanguageModel, texts: Sequence[str], count: int, progress: Progress = SILENT
) -> tuple[list[int], np.ndarray]:
    """The first `count` tokens of the joined texts, and the output after each."""
    stream = model.tokenizer("\n".join(texts), add_special_tokens=False, verbose=False).input_ids
    if len(stream) < count:
        raise CutawayError(f"The texts hold {len(stream):,} tokens, and {count:,} outputs need as many. Ask for fewer.")
    return stream[:count], outputs_after(model, torch.tensor(stream[:count]), progress)


def outputs_after(model: LanguageModel, ids: torch.Tensor, progress: Progress = SILENT) -> np.ndarray:
    """Logprobs after each of these tokens, which are read in short windows."""
    length = min(_READING_LENGTH, model.context or _READING_LENGTH)
    windows = torch.nn.functional.pad(ids, (0, -len(ids) % length)).view(-1, length)

    def ask(rows: range) -> torch.Tensor:
        progress.stage(f"Asking {model.name} for outputs", rows.start, len(windows))
        logits = model.network(windows[rows.start : rows.stop].to(model.device), use_cache=False).logits
        return logits.float().log_softmax(-1).flatten(0, 1).cpu()

    batcher = Batcher.fitted(model.network, length * token_bytes(model.network, logits=True), cpu=8, gpu=128)
    with model.in_use():
        return torch.cat(list(batcher.map(ask, range(len(windows)))))[: len(ids)].numpy()
