"""Reads hidden states and head-averaged attention from a causal model, in batches."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cutaway.engine.errors import CutawayError
from cutaway.engine.models.batching import Batcher, token_bytes
from cutaway.engine.models.generation import copies_of
from cutaway.engine.models.hooks import eager_attention, hooked
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.tokens import Prompt

_CPU_TOKENS = 512  # a batch must end well within the time that a cancel may take
_GPU_TOKENS = 16_384
_FREE_PADDING = 10  # tokens, which cost less than a pass of its own


@dataclass(frozen=True)
class States:
    """A batch, padded on the right. Padding follows every real token, so none of them can see it."""

    rows: list[int]  # which prompts these are
    lengths: list[int]
    hidden: Tensor  # (batch, L + 1, S, width): the embedding, then each block's output before any final norm
    attention: Tensor  # (batch, L, S, S), query by key, averaged over heads, float32


class _DeepEnough(Exception):
    """Ends a pass early, in any architecture."""


class StateReader:
    """Heads are averaged as each layer ends, so only one layer's full attention exists at a time."""

    def __init__(self, model: LanguageModel, *, skip_prefix: bool, depth: int | None = None) -> None:
        """With `skip_prefix`, the template before the user's text is run once and left out of the states.

        With `depth`, a pass ends after that many blocks.
        """
        self._model, self._skip_prefix = model, skip_prefix
        self._attentions = attention_layers(model)[:depth]
        self._prefix: tuple[tuple[int, ...], Any] = ((), None)

    def read(self, prompts: Sequence[Prompt]) -> Iterator[States]:
        """Batches of prompts of similar length, longest first."""
        starts = [prompt.start if self._skip_prefix else 0 for prompt in prompts]
        prefixes = [tuple(prompt.ids[:start]) for prompt, start in zip(prompts, starts, strict=True)]
        bodies = [prompt.ids[start:] for prompt, start in zip(prompts, starts, strict=True)]
        waiting = sorted(range(len(prompts)), key=lambda row: (prefixes[row], -len(bodies[row])))

        def joins(first: int, row: int) -> bool:
            padding = len(bodies[first]) - len(bodies[row])
            return prefixes[row] == prefixes[first] and padding <= max(_FREE_PADDING, len(bodies[first]) / 4)

        def states(rows: list[int]) -> States:
            found = self._pass(prefixes[rows[0]], [bodies[row] for row in rows])
            return States(rows, [len(bodies[row]) for row in rows], *found)

        each = self._token_bytes(max(map(len, bodies), default=0))
        batcher = Batcher.fitted(self._model.network, each, cpu=_CPU_TOKENS, gpu=_GPU_TOKENS)
        batcher.advice = "Lower max_tokens."
        return batcher.map(states, waiting, lambda row: len(bodies[row]), joins)

    def _token_bytes(self, longest: int) -> int:
        """A pass's own, then what is kept of each layer in float32, and three copies of one layer's full attention."""
        config, depth = self._model.config, len(self._attentions)
        kept = depth * (2 * config.hidden_size + longest) + 3 * getattr(config, "num_attention_heads", 1) * longest
        return token_bytes(self._model.network, cache=True) + 4 * kept

    def _pass(self, prefix: tuple[int, ...], bodies: list[list[int]]) -> tuple[Tensor, Tensor]:
        model, size, depth = self._model, len(bodies[0]), len(self._attentions)
        ids = torch.tensor([body + body[-1:] * (size - len(body)) for body in bodies], device=model.device)
        shape = (len(bodies), depth + 1, size, model.config.hidden_size)
        hidden = torch.empty(shape, dtype=model.network.dtype, device=model.device)
        attention = torch.empty((len(bodies), depth, size, size), dtype=torch.float32, device=model.device)

        # Assignment also copies between devices, so the states of a spread model gather on its first card.
        def keep_hidden(layer: int, inputs: tuple[Any, ...], output: Any) -> None:
            if layer == 0:
                hidden[:, 0] = residual_stream(model, inputs[0])
            hidden[:, layer + 1] = residual_stream(model, output[0] if isinstance(output, tuple) else output)
            if layer + 1 == depth < len(model.blocks):
                raise _DeepEnough

        def keep_attention(layer: int, _inputs: tuple[Any, ...], output: Any) -> None:
            weights = output[1] if isinstance(output, tuple) and len(output) > 1 else None
            if not isinstance(weights, Tensor) or weights.ndim != 4:
                raise CutawayError(_no_attention(model.name))
            attention[:, layer] = weights[..., -size:].mean(1, dtype=torch.float32)

        with model.in_use(), eager_attention(model.config):
            cache = self._cache_of(prefix, len(bodies))
            mask = ids.new_ones(len(bodies), len(prefix) + size)
            with hooked(model.blocks, keep_hidden), hooked(self._attentions, keep_attention), suppress(_DeepEnough):
                model.network.base_model(input_ids=ids, attention_mask=mask, cache=cache, use_cache=cache is not None)
        return hidden, attention

    def _cache_of(self, prefix: tuple[int, ...], batch: int) -> Any:
        if not prefix:
            return None
        if self._prefix[0] != prefix:
            ids = torch.tensor([prefix], device=self._model.device)
            self._prefix = prefix, self._model.network.base_model(input_ids=ids, use_cache=True).cache
        return copies_of(self._prefix[1], batch)


def attention_layers(model: LanguageModel) -> list[nn.Module]:
    """One for each block. As a `check` of `load_language_model`, it refuses a hybrid before its download."""
    if len(model.blocks) != model.config.num_hidden_layers:
        raise CutawayError(f"{model.name} attends more than once in each layer. Choose a standard transformer.")
    return [_attention_in(block, model.name) for block in model.blocks]


def residual_stream(model: LanguageModel, states: Tensor) -> Tensor:
    """Gemma 3n carries several residual streams, of which its layers read and write one."""
    if states.ndim == 3:
        return states
    if (active := getattr(model.config, "altup_active_idx", None)) is None:
        raise CutawayError(f"{model.name} has several residual streams in each layer. Choose a standard transformer.")
    return states[active]


def _attention_in(block: nn.Module, name: str) -> nn.Module:
    for module in block.modules():
        if "Attention" in type(module).__name__:
            return module
    raise CutawayError(_no_attention(name))


def _no_attention(name: str) -> str:
    return f"{name} does not give attention weights in every layer. Choose a standard transformer."
