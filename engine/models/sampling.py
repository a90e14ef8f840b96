"""Many replies to one prompt. The prompt runs once, and every reply starts from its key-value cache."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.models.batching import Batcher, token_bytes
from cutaway.engine.models.generation import attention_window, copies_of, forward, require_fit, stop_tokens
from cutaway.engine.models.language_model import LanguageModel

_CPU_ROWS = 96  # a larger batch is no faster there
_GPU_ROWS = 1024
_CPU_CACHE_BYTES = 1_000_000_000  # of one batch


@dataclass(frozen=True)
class Prefix:
    """Tokens that have run. Nothing changes it, so any number of continuations can start from it."""

    model: LanguageModel
    ids: tuple[int, ...]
    cache: Any
    logits: Tensor  # of the next token

    def extend(self, ids: Sequence[int]) -> "Prefix":
        if not ids:
            return self
        output = self._after(torch.tensor([ids], device=self.model.device), 1)
        return Prefix(self.model, (*self.ids, *ids), output.cache, output.logits[0, -1])

    def logits_after(self, continuations: Tensor, last: int = 1) -> Tensor:
        """The logits at the `last` positions of each row of `continuations`: (rows, last, vocabulary)."""
        parts = Batcher(len(continuations)).map(lambda rows: self._after(rows, last).logits[:, -last:], continuations)
        return torch.cat(list(parts))

    def _after(self, rows: Tensor, last: int) -> Any:
        if attention_window(self.model):
            return forward(self.model, rows, copies_of(self.cache, len(rows)), last=last)
        # Given several tokens at once, a Mamba layer in transformers forgets its cached state.
        whole = torch.cat([rows.new_tensor(self.ids).expand(len(rows), -1), rows], 1)
        return forward(self.model, whole, None, last=last)


@dataclass(frozen=True)
class Sample:
    ids: list[int]  # without the stop token
    stopped: bool  # by itself, before the limit
    log_prob: float  # of every token drawn, the stop token too, under the model at temperature 1

    @property
    def drawn(self) -> int:
        return len(self.ids) + self.stopped


def prefill(model: LanguageModel, ids: Sequence[int]) -> Prefix:
    require_fit(model, len(ids), 0)
    output = forward(model, torch.tensor([ids], device=model.device), None)
    if getattr(output, "cache", None) is None:
        raise CutawayError(f"{model.name} keeps no key-value cache to sample from. Choose a standard transformer.")
    return Prefix(model, tuple(ids), output.cache, output.logits[0, -1])


def sample_replies(
    prompt: Prefix,
    count: int,
    max_new_tokens: int,
    *,
    temperature: float | Sequence[float] = 1.0,
    generator: torch.Generator | None = None,
    batch_size: int | None = None,
    on_step: Callable[[float], object] | None = None,
) -> list[Sample]:
    """`count` independent replies from the whole distribution: no top-k, top-p or penalty, whatever the model asks for.

    Temperature 0 is greedy, and each reply may have its own. `generator` is a CPU one, and fixes each reply whatever
    the batch size or the device, up to rounding. `on_step(share done)` runs after each token, and may raise to cancel.
    """
    require_fit(prompt.model, len(prompt.ids), max_new_tokens)
    if not count:
        return []
    uniforms = torch.rand(count, max_new_tokens, generator=generator).to(prompt.model.device)
    temperatures = uniforms.new_tensor(temperature).expand(count)
    batches = math.ceil(count / (batch_size or _rows_that_fit(prompt, max_new_tokens)))

    def draw(rows: range) -> list[Sample]:
        def advance(share: float) -> None:
            if on_step:
                on_step((rows.start + share * len(rows)) / count)

        return _sample_batch(prompt, uniforms[rows.start : rows.stop], temperatures[rows.start : rows.stop], advance)

    return [sample for batch in Batcher(math.ceil(count / batches)).map(draw, range(count)) for sample in batch]


def _sample_batch(
    prompt: Prefix, uniforms: Tensor, temperatures: Tensor, advance: Callable[[float], None]
) -> list[Sample]:
    model, (rows, length) = prompt.model, uniforms.shape
    stops = uniforms.new_tensor(sorted(stop_tokens(model)), dtype=torch.long)
    tokens, log_probs = torch.full_like(uniforms, -1, dtype=torch.long), uniforms.new_zeros(rows)
    stopped = torch.zeros_like(log_probs, dtype=torch.bool)
    running = torch.arange(rows, device=model.device)
    logits, cache = prompt.logits.expand(rows, -1), None
    for step in range(length):
        drawn = _draw(logits.float(), uniforms[running, step], temperatures[running])
        log_probs[running] += logits.float().log_softmax(-1).gather(1, drawn[:, None])[:, 0]
        stopped[running] = torch.isin(drawn, stops)
        going = (~stopped[running]).nonzero()[:, 0]
        if cache is not None and 0 < len(going) < len(running):
            cache.reorder_cache(going)
        running, drawn = running[going], drawn[going]
        tokens[running, step] = drawn
        advance((step + 1) / length)
        if not len(running) or step + 1 == length:
            break
        output = forward(model, drawn[:, None], copies_of(prompt.cache, len(running)) if cache is None else cache)
        logits, cache = output.logits[:, -1], output.cache
    if not log_probs.isfinite().all():
        raise CutawayError(f"{model.name} gave probabilities that are not numbers. Set dtype to float32.")
    return [
        Sample([token for token in row if token >= 0], ended, log_prob)
        for row, ended, log_prob in zip(tokens.tolist(), stopped.tolist(), log_probs.tolist(), strict=True)
    ]


def _draw(logits: Tensor, uniforms: Tensor, temperatures: Tensor) -> Tensor:
    """By the inverse of the cumulative distribution, which takes one random number a row."""
    top, likeliest = logits.max(-1, keepdim=True)
    cumulative = (logits - top).div_(temperatures.clamp(min=1e-6)[:, None]).exp_().cumsum_(-1)
    found = torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:], right=True)
    return torch.where(temperatures == 0, likeliest[:, 0], found[:, 0].clamp(max=logits.shape[1] - 1))


def _rows_that_fit(prompt: Prefix, max_new_tokens: int) -> int:
    held = [getattr(layer, part, None) for layer in prompt.cache.layers for part in ("keys", "values")]
    per_token = sum(tensor.nbytes for tensor in held if tensor is not None) / len(prompt.ids)
    network, cache = prompt.model.network, per_token * (len(prompt.ids) + max_new_tokens)
    on_cpu = max(1, min(int(_CPU_CACHE_BYTES / max(1, cache)), _CPU_ROWS))
    return Batcher.fitted(network, cache + 2 * token_bytes(network, logits=True), cpu=on_cpu, gpu=_GPU_ROWS).budget
