"""The guard inside transformers' own `generate`, with one verdict per sequence."""

from typing import Any

import torch
from torch import Tensor
from transformers import StoppingCriteria

from cutaway.engine.methods.t3.guard import Guard
from cutaway.engine.methods.t3.watching import Reply, check_due


class StopWhenUnusual(StoppingCriteria):
    """For one call of `generate`, greedy or sampled. Show what `finish` returns, never the raw output.

    stop = StopWhenUnusual(guard, tokenizer, inputs.input_ids.shape[1])
    replies = stop.finish(model.generate(**inputs, stopping_criteria=[stop]))
    """

    def __init__(self, guard: Guard, tokenizer: Any, prompt_tokens: int) -> None:
        self._guard, self._tokenizer, self._prompt_tokens = guard, tokenizer, prompt_tokens
        self._replies: list[Reply] = []

    def __call__(self, input_ids: Tensor, scores: Any, **options: Any) -> Any:
        self._check(input_ids, finished=False)
        return torch.tensor([reply.stopped for reply in self._replies], device=input_ids.device)

    def finish(self, sequences: Tensor) -> list[Reply]:
        """Check each sequence's last, partial window. A reply has `passed` (its text to show) and `stopped`."""
        self._check(sequences, finished=True)
        return self._replies

    def _check(self, sequences: Tensor, *, finished: bool) -> None:
        self._replies = self._replies or [Reply() for _ in sequences]
        for reply, ids in zip(self._replies, sequences[:, self._prompt_tokens :].tolist(), strict=True):
            if not reply.stopped:
                text = self._tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
                reply.text = text if finished else text.rstrip("\ufffd")  # a character may be half written
        check_due(self._guard, self._replies, finished=finished)
