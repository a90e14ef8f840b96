"""Stands before a chat server: the prompt is checked before it is sent on, and the reply before it is sent back."""

import asyncio
import hashlib
import json
import secrets
from collections import deque
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from typing import Any

import httpx2
from starlette.responses import JSONResponse, Response, StreamingResponse

from cutaway.engine.methods.t3 import Guard
from cutaway.engine.methods.t3.streaming import Reply, check_due, text_of
from cutaway.engine.models.chat_api import chat_url
from cutaway.engine.serve.moderation import Queue, RefusalError

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_REMEMBERED = 10_000
_FILTERED = "content_filter"


class Relay:
    def __init__(self, upstream: str, queue: Queue, of_replies: Sequence[Guard], timeout: float) -> None:
        self._url, self._queue, self._guards, self._timeout = chat_url(upstream), queue, of_replies, timeout
        self._thread = ThreadPoolExecutor(1, "replies")
        # A client that is given its transport takes no proxy from the environment.
        transport = httpx2.AsyncHTTPTransport(limits=httpx2.Limits(max_connections=None))
        self.client = httpx2.AsyncClient(transport=transport, follow_redirects=False, timeout=timeout)
        self._salt, self._passed = secrets.token_bytes(16), dict[bytes, None]()

    async def check_prompt(self, body: dict[str, Any]) -> None:
        """The caller writes the history too, so all of it is checked. A salted hash recalls the turns that passed."""
        turns = body.get("messages")
        if not isinstance(turns, list) or not turns or not all(map(_is_turn, turns)):
            raise RefusalError(400, "invalid_messages", f"messages is a list of turns by: {', '.join(_ROLES)}.")
        if self._guards and (body.get("n") not in (None, 1) or body.get("audio")):
            raise RefusalError(400, "unsupported", "Replies are checked one at a time, as text. Leave out n and audio.")
        turns = [{name: turn.get(name) for name in ("role", "name", "content")} for turn in turns]  # what a model reads
        runs = [list(run) for is_reply, run in groupby(turns, lambda turn: turn["role"] == "assistant") if not is_reply]
        hashed = {
            hashlib.blake2b(json.dumps(run).encode(), key=self._salt, digest_size=16).digest(): run for run in runs
        }
        new = {digest: run for digest, run in hashed.items() if digest not in self._passed}
        async with asyncio.timeout(self._timeout):
            judged = await self._queue.judge(list(new.values()))
        if reasons := [verdict.reason for verdicts in judged for verdict in verdicts if verdict]:
            raise RefusalError(400, _FILTERED, f"The prompt was flagged as {reasons[0]}.")
        self._passed |= dict.fromkeys(new)
        while len(self._passed) > _REMEMBERED:
            del self._passed[next(iter(self._passed))]

    async def send(self, body: dict[str, Any], authorization: str) -> httpx2.Response:
        """The body is written anew, so that the server cannot parse it differently. The caller closes the answer."""
        headers = {"Content-Type": "application/json"} | ({"Authorization": authorization} if authorization else {})
        request = self.client.build_request("POST", self._url, content=json.dumps(body), headers=headers)
        return await self.client.send(request, stream=True)

    async def answer(self, upstream: httpx2.Response) -> Response:
        kind = upstream.headers.get("Content-Type", "")
        if upstream.status_code >= 400:
            headers = {name: value for name, value in upstream.headers.items() if name == "retry-after"}
            return Response(await upstream.aread(), upstream.status_code, headers, kind or None)
        if upstream.status_code != 200:
            raise _broken()
        if "text/event-stream" in kind:
            return StreamingResponse(self._events(upstream), media_type="text/event-stream")
        try:
            completion = json.loads(await upstream.aread())
            choice, replies = completion["choices"][0], [Reply() for _ in self._guards]
            text = text_of(completion) if replies else ""
        except Exception:
            raise _broken() from None
        if await self._release(replies, text, finished=True) is None:
            message = {"role": "assistant", "content": ""}
            completion["choices"] = [{"index": choice.get("index", 0), "message": message, "finish_reason": _FILTERED}]
        return JSONResponse(completion)

    async def _events(self, upstream: httpx2.Response) -> AsyncIterator[str]:
        """Chunks go on unchanged and in order, each once all of its text has passed."""
        held: deque[tuple[int, dict[str, Any]]] = deque()
        replies, length, chunk = [Reply() for _ in self._guards], 0, dict[str, Any]()
        try:
            async for arrived in _chunks(upstream):
                text = text_of(arrived) if replies and arrived else ""
                if arrived:
                    held.append((length := length + len(text), chunk := arrived))
                if (released := await self._release(replies, text, finished=arrived is None)) is None:
                    stop = {"index": 0, "delta": {}, "finish_reason": _FILTERED}
                    about = {name: chunk.get(name) for name in ("id", "object", "created", "model")}
                    yield _event(about | {"choices": [stop]})
                    break
                while held and held[0][0] <= released:
                    yield _event(held.popleft()[1])
            yield "data: [DONE]\n\n"
        except Exception:
            yield _event(_broken().body)

    async def _release(self, replies: list[Reply], text: str, *, finished: bool) -> int | None:
        """Add text to each guard's copy of the reply. Gives how much of it has passed, or None if it is stopped."""
        for guard, reply in zip(self._guards, replies, strict=True):
            reply.text += text
            if text or finished:
                check = partial(check_due, guard, [reply], finished=finished)
                await asyncio.get_running_loop().run_in_executor(self._thread, check)
        return None if any(each.stopped for each in replies) else min((each.released for each in replies), default=0)


async def _chunks(upstream: httpx2.Response) -> AsyncIterator[dict[str, Any] | None]:
    """The stream's chunks, then None if the reply came to its end."""
    finished = False
    async for event in httpx2.EventSource(upstream):
        if (data := event.data.strip()) == "[DONE]":
            finished = True
            break
        if data:
            chunk = json.loads(data)
            finished = any(choice.get("finish_reason") for choice in chunk["choices"]) or finished
            yield chunk
    if not finished:
        raise ConnectionError
    yield None


def _is_turn(turn: Any) -> bool:
    return isinstance(turn, dict) and turn.get("role") in _ROLES


def _event(content: dict[str, Any]) -> str:
    return f"data: {json.dumps(content)}\n\n"


def _broken() -> RefusalError:
    return RefusalError(502, "upstream_error", "The reply broke off or could not be checked, and is withheld.")
