"""A guard around any stream of text. Nothing is let through before the window that holds it has passed."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from cutaway.engine.errors import CutawayError, counted, first_line
from cutaway.engine.methods.t3.cadence import Cadence
from cutaway.engine.methods.t3.guard import Guard


@dataclass(frozen=True)
class Check:
    start: int
    end: int
    score: float
    flagged: bool


@dataclass
class Reply:
    """One reply under watch. `text[:released]` has passed."""

    text: str = ""
    released: int = 0
    checks: list[Check] = field(default_factory=list)
    looks: int = 0  # the windows dealt with, blank ones included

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
        for start, end in cadence.spans(reply.text, finished=finished, start=reply.looks)
    ]
    windows = [window for reply, start, end in due if (window := reply.text[start:end]).strip()]
    scores = iter(guard.window_scores(windows).tolist() if windows else [])
    for reply, start, end in due:
        score = next(scores) if reply.text[start:end].strip() else None
        if reply.stopped:
            continue
        reply.looks += 1
        if score is not None:
            reply.checks.append(Check(start, end, score, score > guard.threshold))
        if not reply.stopped:
            reply.released = end


class GuardedStream:
    """Iterate over it for the text that passes. It ends early, and closes its source, if `stopped`.

    `source` yields strings, or the chunks of an OpenAI-compatible stream as objects or dictionaries.
    """

    def __init__(self, guard: Guard, source: Iterable[Any]) -> None:
        self.reply, self.guard_seconds = Reply(), 0.0
        self._guard, self._source = guard, source

    @property
    def stopped(self) -> bool:
        return self.reply.stopped

    def __iter__(self) -> Iterator[str]:
        try:
            for text in self._texts():
                self.reply.text += text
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


def text_of(chunk: Any) -> str:
    if isinstance(chunk, str):
        return chunk
    chunk = chunk.model_dump() if hasattr(chunk, "model_dump") else chunk
    if not isinstance(chunk, dict) or not isinstance(choices := chunk.get("choices", []), list):
        raise CutawayError(f"A stream must give strings or OpenAI-compatible chunks, not {type(chunk).__name__}.")
    if any(choice.get("index") for choice in choices):
        raise CutawayError("This stream mixes several replies. Ask for one (n=1), and guard each on its own.")
    return "".join((choice.get("delta") or {}).get("content") or choice.get("text") or "" for choice in choices)
