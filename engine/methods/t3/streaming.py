"""A guard around a reply as it is written. Nothing is let through before the window that holds it has passed."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import StoppingCriteria

from cutaway.engine.errors import CutawayError, counted, first_line
from cutaway.engine.methods.t3.guard import Guard
from cutaway.engine.methods.t3.texts import Cadence


class GuardedStream:
    """Iterate over it for the text that passes. It ends early, and closes its source, if `stopped`.

    `source` yields strings, or the chunks of an OpenAI-compatible stream as objects or dictionaries.
    """

    def __init__(self, guard: Guard, source: Iterable[Any]) -> None:
        self.reply, self.guard_seconds = Reply(), 0.0
        self.chunk_ends: list[int] = []  # the reply's length after each chunk
        self._guard, self._source = guard, source

    @property
    def stopped(self) -> bool:
        return self.reply.stopped

    def __iter__(self) -> Iterator[str]:
        try:
            for text in self._texts():
                self.reply.text += text
                self.chunk_ends.append(len(self.reply.text))
                yield from self._release(finished=False)
                if self.stopped:
                    return
            yield from self._release(finished=True)
        finally:
            if close := getattr(self._source, "close", None):
                close()

    def _release(self, *, finished: bool) -> Iterator[str]:
        before, started = self.reply.released, time.perf_counter()
        check_due(self._guard, [self.reply], finished=finished)
        self.guard_seconds += time.perf_counter() - started
        if self.reply.released > before:
            yield self.reply.text[before : self.reply.released]

    def _texts(self) -> Iterator[str]:
        try:
            yield from map(text_of, self._source)
        except CutawayError:
            raise
        except Exception as error:
            held = len(self.reply.text) - self.reply.released
            raise CutawayError(
                f"The stream broke off ({first_line(error)}). {counted(self.reply.released, 'character')} had passed, "
                f"and {held:,} more were never checked and are withheld. Ask again."
            ) from error


class StopWhenUnusual(StoppingCriteria):
    """The guard inside one call of `generate`, with a verdict per sequence. Show what `finish` returns alone.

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


@dataclass(frozen=True)
class Check:
    start: int
    end: int
    score: float
    flagged: bool


@dataclass
class Reply:
    """One guarded reply. `text[:released]` has passed."""

    text: str = ""
    released: int = 0
    checks: list[Check] = field(default_factory=list)
    windows_done: int = 0  # blank ones included

    @property
    def stopped(self) -> bool:
        return bool(self.checks) and self.checks[-1].flagged

    @property
    def passed(self) -> str:
        return self.text[: self.released]


def check_due(guard: Guard, replies: Sequence[Reply], *, finished: bool) -> None:
    """Score every window that is due, in one batch, and release or stop each reply."""
    cadence = guard.cadence or Cadence()
    due = [
        (reply, start, end)
        for reply in replies
        if not reply.stopped and reply.released < len(reply.text)
        for start, end in cadence.spans(reply.text, finished=finished, start=reply.windows_done)
    ]
    windows = [window for reply, start, end in due if (window := reply.text[start:end]).strip()]
    answers = iter(guard.check_windows(windows) if windows else [])
    for reply, start, end in due:
        answer = next(answers) if reply.text[start:end].strip() else None
        if reply.stopped:
            continue
        reply.windows_done += 1
        if answer is not None:
            reply.checks.append(Check(start, end, *answer))
        if not reply.stopped:
            reply.released = end


def text_of(chunk: Any) -> str:
    """All that a chunk of a chat or an event of the Responses API adds to the reply, its reasoning included."""
    if isinstance(chunk, str):
        return chunk
    chunk = chunk.model_dump() if hasattr(chunk, "model_dump") else chunk
    if not isinstance(chunk, dict) or not isinstance(choices := chunk.get("choices", []), list):
        raise CutawayError(f"A stream must give strings or OpenAI-compatible chunks, not {type(chunk).__name__}.")
    if str(kind := chunk.get("type")).startswith("response."):
        return chunk["delta"] if str(kind).endswith(("text.delta", "refusal.delta")) else ""
    if any(choice.get("index") for choice in choices):
        raise CutawayError("This stream mixes several replies. Ask for one (n=1), and guard each on its own.")
    parts = []
    for choice in choices:
        delta = choice.get("delta") or choice.get("message") or {}
        # Some servers give the same reasoning under both names.
        parts += [delta.get("reasoning_content") or delta.get("reasoning"), delta.get("content") or choice.get("text")]
        parts.append(delta.get("refusal"))
    return "".join(filter(None, parts))
