"""Greedy replies under several plans at once.

A step of generation reads nearly every expert's weights however few rows it has, so all plans share each step.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from cutaway.engine.methods.steermoe.plans import Plan
from cutaway.engine.methods.steermoe.routers import Mixture
from cutaway.engine.models.batching import Batcher, token_bytes
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.models.generation import (
    attention_window,
    forward,
    reply_text,
    require_fit,
    shared_opening,
    stop_tokens,
)

_CPU_TOKENS, _GPU_TOKENS = 12_000, 200_000  # in a batch's cache


class Reply(NamedTuple):
    text: str
    finished: bool  # by the model itself, and not at a limit


@dataclass(frozen=True)
class _Row:
    plan: int
    prompt: int
    ids: list[int]


def greedy_replies(
    mixture: Mixture,
    plans: Sequence[Plan],
    prompts: Sequence[str],
    length: int,
    advance: Callable[[float], None] = lambda _: None,
    enough: Callable[[int, str], bool] | None = None,
) -> list[list[Reply]]:
    """[plan][prompt], of `length` tokens at most. A reply also ends once `enough(prompt's number, text)`."""
    model = mixture.model
    encoded = [conversation_of(model).prompt(prompt).ids for prompt in prompts]
    rows = [_Row(plan, prompt, ids) for prompt, ids in enumerate(encoded) for plan in range(len(plans))]
    rows.sort(key=lambda row: -len(row.ids))
    require_fit(model, max(map(len, encoded), default=0), length)
    found: dict[tuple[int, int], Reply] = {}

    def answer(batch: list[_Row]) -> list[Reply]:
        return _answer(mixture, plans, batch, length, lambda n: advance((len(found) + n) / len(rows)), enough)

    batcher = Batcher.fitted(model.network, token_bytes(model.network, cache=True), cpu=_CPU_TOKENS, gpu=_GPU_TOKENS)
    with mixture.in_use():
        for replies in batcher.map(answer, rows, lambda row: len(row.ids) + length):
            found |= {(row.plan, row.prompt): reply for row, reply in zip(rows[len(found) :], replies, strict=False)}
    return [[found[plan, prompt] for prompt in range(len(prompts))] for plan in range(len(plans))]


def _answer(
    mixture: Mixture,
    plans: Sequence[Plan],
    rows: list[_Row],
    length: int,
    advance: Callable[[float], None],
    enough: Callable[[int, str], bool] | None,
) -> list[Reply]:
    """The prompts' shared opening runs once for each plan, and a row leaves the batch when its reply ends."""
    model, device, longest = mixture.model, mixture.model.device, len(rows[0].ids)
    can_share = longest + length <= attention_window(model)  # padding follows the opening, and a window would count it
    shared = shared_opening([row.ids[:-1] for row in rows]) if can_share else 0
    ids = torch.tensor([[0] * (longest - len(row.ids)) + row.ids[shared:] for row in rows], device=device)
    marks = [[1] * shared + [0] * (longest - len(row.ids)) + [1] * (len(row.ids) - shared) for row in rows]
    mask, cache = torch.tensor(marks, device=device), None
    stops, running = stop_tokens(model), list(range(len(rows)))
    replies: list[list[int]] = [[] for _ in rows]
    finished: set[int] = set()
    with mixture.steering_rows(plans) as assign:
        if shared:
            assign(present := sorted({row.plan for row in rows}))
            cache = forward(model, ids.new_tensor([rows[0].ids[:shared]] * len(present)), None).cache
            cache.reorder_cache(torch.tensor([present.index(row.plan) for row in rows]))
        for step in range(1, length + 1):
            assign([rows[number].plan for number in running])
            output = forward(model, ids, cache, mask=mask)
            ids, cache, kept = output.logits[:, -1].argmax(-1, keepdim=True), output.cache, []
            for place, (number, token) in enumerate(zip(running, ids[:, 0].tolist(), strict=True)):
                if token in stops:
                    finished.add(number)
                    continue
                replies[number].append(token)
                if not (enough and enough(rows[number].prompt, reply_text(model, replies[number]))):
                    kept.append(place)
            advance(len(rows) - len(kept) * (1 - step / length))
            if not kept:
                break
            if len(kept) < len(running):
                cache.reorder_cache(torch.tensor(kept))
                ids, mask, running = ids[kept], mask[kept], [running[place] for place in kept]
            mask = torch.cat([mask, torch.ones_like(ids)], 1)
    return [Reply(reply_text(model, reply), number in finished) for number, reply in enumerate(replies)]
