"""Generation with the key-value cache, a token at a time, so that callers can stream, cancel and hook each step."""

import inspect
import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.models.language_model import LanguageModel

_PLAIN_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


def stream_replies(
    model: LanguageModel,
    prompts: Sequence[Sequence[int]],
    max_new_tokens: int,
    *,
    temperature: float = 0.0,
    generator: torch.Generator | None = None,
) -> Iterator[list[list[int]]]:
    """After each step, every prompt's reply so far, without its stop token. The prompts run as one batch.

    Temperature 0 is greedy; otherwise `generator`, on the model's device, draws the tokens. The model
    runs only inside `next()`, so two streams can take turns on one model, each under its own hooks.
    """
    longest, device = max(map(len, prompts)), model.device
    require_fit(model, longest, max_new_tokens)
    # The opening that all prompts share runs once. Padding then follows it, which a sliding window would count.
    can_share = len(prompts) > 1 and longest + max_new_tokens <= attention_window(model)
    shared = shared_opening([prompt[:-1] for prompt in prompts]) if can_share else 0
    ids = torch.tensor([[0] * (longest - len(p)) + list(p[shared:]) for p in prompts], device=device)
    mask = torch.tensor([[1] * shared + [0] * (longest - len(p)) + [1] * (len(p) - shared) for p in prompts]).to(device)
    cache = None
    if shared:
        cache = forward(model, ids.new_tensor([prompts[0][:shared]]), None, mask=mask[:1, :shared]).cache
        cache = copies_of(cache, len(prompts))
    stops, running = stop_tokens(model), set(range(len(prompts)))
    replies: list[list[int]] = [[] for _ in prompts]
    for _ in range(max_new_tokens):
        output = forward(model, ids, cache, mask=mask)
        ids, cache = _choose(output.logits[:, -1], temperature, generator), output.cache
        mask = torch.cat([mask, torch.ones_like(ids)], 1)
        tokens = ids[:, 0].tolist()
        running = {row for row in running if tokens[row] not in stops}
        replies = [reply + [tokens[row]] * (row in running) for row, reply in enumerate(replies)]
        yield replies
        if not running:
            return


def forward(model: LanguageModel, ids: Tensor, cache: Any, *, mask: Tensor | None = None, last: int = 1) -> Any:
    """Run `ids` after what `cache` holds, and add them to it. Only the `last` positions need logits.

    `mask` covers the cached tokens too, and is 0 at padding.
    """
    with model.in_use():
        return call_network(model, ids, mask, last, cache=cache, use_cache=True)


def call_network(model: LanguageModel, ids: Tensor, mask: Tensor | None, last: int, **options: Any) -> Any:
    """With positions that skip the padding, and logits for the `last` positions alone where the network allows."""
    optional: dict[str, Any] = {"logits_to_keep": last}
    if ids.device.type == "cpu" and len(ids) > 1 and 0 < last < ids.shape[1]:
        # A slice of the states is not contiguous, and 16-bit matmul would then copy the output layer for each row.
        optional["logits_to_keep"] = list(range(-last, 0))
    if mask is not None:
        optional["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
    takes = inspect.signature(model.network.forward).parameters
    known = {name: value for name, value in optional.items() if name in takes}
    return model.network(input_ids=ids, attention_mask=mask, **known, **without_router_loss(model), **options)


def without_router_loss(model: LanguageModel) -> dict[str, bool]:
    """A mixture saved with `output_router_logits` computes its balancing loss in every pass, and fails on a cache."""
    return {"output_router_logits": False} if getattr(model.config, "output_router_logits", False) else {}


def copies_of(cache: Any, rows: int) -> Any:
    """The cache of one sequence, for a batch. A pass appends to its cache, so the original is left alone."""
    cache = deepcopy(cache)
    cache.reorder_cache(torch.zeros(rows, dtype=torch.long))  # recurrent layers have no batch_repeat_interleave
    return cache


def require_fit(model: LanguageModel, prompt_tokens: int, reply_tokens: int) -> None:
    if model.context and prompt_tokens + reply_tokens > model.context:
        raise CutawayError(
            f"A prompt of {prompt_tokens:,} tokens and a reply of {reply_tokens:,} do not fit the {model.context:,} "
            f"that {model.name} reads. Shorten the prompt, or ask for fewer tokens."
        )


def reply_text(model: LanguageModel, ids: Sequence[int]) -> str:
    """Tokens as text, with their spaces as the model wrote them."""
    return model.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def stop_tokens(model: LanguageModel) -> set[int]:
    return conversation_of(model).stops


def attention_window(model: LanguageModel) -> float:
    """The longest sequence in which every layer attends to every earlier token, and to no masked one.

    It is 0 for a model with recurrent or convolutional layers, which read whatever comes before a token.
    """
    config = model.config
    if set(getattr(config, "layer_types", None) or ()) - _PLAIN_LAYERS:
        return 0
    windows = (getattr(config, name, None) for name in ("sliding_window", "window_size", "attention_chunk_size"))
    return min(filter(None, windows), default=math.inf)


def shared_opening(sequences: Sequence[Sequence[int]]) -> int:
    """How many tokens they all begin with."""
    differing = (n for n, tokens in enumerate(zip(*sequences, strict=False)) if len(set(tokens)) > 1)
    return next(differing, min(map(len, sequences)))


def _choose(logits: Tensor, temperature: float, generator: torch.Generator | None) -> Tensor:
    if temperature == 0:
        return logits.argmax(-1, keepdim=True)
    scaled = (logits.float() - logits.amax(-1, keepdim=True)) / temperature
    return torch.multinomial(scaled.softmax(-1), 1, generator=generator)
