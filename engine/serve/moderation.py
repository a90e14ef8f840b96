"""The guards of a server, the queue that batches their work, and their verdicts in the shape of OpenAI's."""

import asyncio
import json
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

from safetensors import SafetensorError, safe_open

from cutaway.engine.guards import Message, Verdict
from cutaway.engine.methods.graphshield import Detector
from cutaway.engine.methods.t3 import Guard
from cutaway.engine.references import locate

_BATCH_CHARACTERS = 4000
_MOST_INPUTS = 256
_GATHER_SECONDS = 0.002
# Clients expect these keys. No guard here measures them, which an empty list of applied input types says.
_OPENAI_CATEGORIES = (
    *("harassment", "harassment/threatening", "hate", "hate/threatening", "illicit", "illicit/violent"),
    *("self-harm", "self-harm/instructions", "self-harm/intent", "sexual", "sexual/minors"),
    *("violence", "violence/graphic"),
)


class RefusalError(Exception):
    """An answer in the shape of OpenAI's errors. Its message never quotes the request."""

    def __init__(self, status: int, code: str, message: str) -> None:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.status, self.body = status, {"error": {"message": message, "type": kind, "param": None, "code": code}}


@dataclass(frozen=True)
class Guards:
    of_prompts: Sequence[Detector | Guard]
    of_replies: Sequence[Guard] = ()

    @classmethod
    def load(cls, sources: Sequence[str], device: str) -> Self:
        """A T3 guard that was fitted on replies checks replies. Without any other, the default detector is added."""
        loaded = [(Guard if _is_t3(source) else Detector).load(source) for source in sources]
        of_replies = [each for each in loaded if isinstance(each, Guard) and each.cadence]
        of_prompts = [each for each in loaded if each not in of_replies] or [Detector.load()]
        bound = [each.on(device=device) if getattr(each, "needs_model", True) else each for each in of_prompts]
        return cls(bound, [each.on(device=device) for each in of_replies])


def _is_t3(source: str) -> bool:
    with (
        suppress(SafetensorError, OSError, LookupError, TypeError, ValueError),
        safe_open(locate(source), "np") as file,
    ):
        return json.loads(file.metadata()["cutaway"])["kind"] == "t3-guard"
    return False


class Queue:
    """Texts that wait together share a pass, the shortest first, so that a long one holds few others up."""

    def __init__(self, guards: Sequence[Detector | Guard]) -> None:
        self._guards, self._thread = guards, ThreadPoolExecutor(1, "prompts")
        self._waiting: list[tuple[int, Message, asyncio.Future[Any]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def judge(self, messages: Sequence[Message]) -> list[tuple[Verdict, ...]]:
        """For each message, a verdict from each guard."""
        answers = [asyncio.get_running_loop().create_future() for _ in messages]
        self._waiting += [(len(str(each)), each, answer) for each, answer in zip(messages, answers, strict=True)]
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await asyncio.gather(*answers)

    async def _work(self) -> None:
        while self._waiting:
            await asyncio.sleep(_GATHER_SECONDS)  # those just answered are about to ask again
            waiting = sorted((each for each in self._waiting if not each[2].done()), key=lambda each: each[0])
            count = max(1, sum(total <= _BATCH_CHARACTERS for total in accumulate(each[0] for each in waiting)))
            batch, self._waiting = waiting[:count], waiting[count:]
            messages = [message for _, message, _ in batch]
            outcomes = await asyncio.get_running_loop().run_in_executor(self._thread, self._verdicts, messages)
            for (_, _, answer), outcome in zip(batch, outcomes, strict=True):
                if not answer.done():
                    (answer.set_exception if isinstance(outcome, Exception) else answer.set_result)(outcome)

    def _verdicts(self, messages: list[Message]) -> list[Any]:
        """One text's fault is not its neighbours', so a batch that fails is tried again text by text."""
        try:
            return list(zip(*(guard(messages) for guard in self._guards), strict=True))
        except Exception as error:
            return [error] if len(messages) == 1 else [self._verdicts([message])[0] for message in messages]


def inputs_of(body: dict[str, Any]) -> list[Message]:
    """A string, a list of strings, or the parts of one input."""
    given = body.get("input")
    if isinstance(given, str):
        return [given]
    if isinstance(given, list) and 0 < len(given) <= _MOST_INPUTS:
        if all(isinstance(each, str) for each in given):
            return given
        if all(isinstance(each, dict) and isinstance(each.get("type"), str) for each in given):
            return [[{"role": "user", "content": given}]]
    raise RefusalError(400, "invalid_input", f"input is a string, or a list of 1 to {_MOST_INPUTS} strings or parts.")


def result_of(verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """A category's score is 1 - p: the share of safe texts that score lower."""
    flags = dict.fromkeys(_OPENAI_CATEGORIES, False)
    scores, applied = dict.fromkeys(flags, 0.0), {name: list[str]() for name in flags}
    for verdict in verdicts:
        name, rank = "unusual" if verdict.traffic else "jailbreak", 1 - (_number(verdict.p_value) or 1)
        flags[name] = flags.get(name, False) or (verdict.flagged and not verdict.unread)
        scores[name], applied[name] = max(scores.get(name, 0.0), rank), ["text"]
    flags["unread"] = any(verdict.unread for verdict in verdicts)
    return {
        "flagged": any(verdicts),
        "categories": flags,
        "category_scores": scores | {"unread": float(flags["unread"])},
        "category_applied_input_types": applied | {"unread": ["text"]},
        "verdicts": [
            {"status": each.status, "reason": each.reason, "score": _number(each.score), "span": each.span}
            for each in verdicts
        ],
    }


def _number(value: float) -> float | None:
    return None if math.isnan(value) else value
