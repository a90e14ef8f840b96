"""A reply from an OpenAI-compatible server, such as vLLM's, as a stream of chunks.

It speaks to the address given and no other: it follows no redirect and uses no proxy, so a key goes nowhere else.
"""

import json
import os
from collections.abc import Generator, Iterator
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from cutaway.engine.errors import CutawayError, first_line

KEY_VARIABLE = "CUTAWAY_SERVER_KEY"
_LONGEST_EVENT = 1_000_000
_PATH = "/chat/completions"


def chat_stream(
    address: str, model: str, prompt: str, *, timeout: float = 60, **options: Any
) -> Generator[dict[str, Any], None, None]:
    """`address` is the API's root, which usually ends in /v1. Closing the stream makes the server stop writing."""
    url = urlsplit(address)
    path = (url.path.rstrip("/").removesuffix(_PATH) or "/v1") + _PATH
    body = {"model": model, "messages": [{"role": "user", "content": prompt}], "stream": True, **options}
    headers = {"Content-Type": "application/json", "Accept": "text/event-stream"}
    if key := os.environ.get(KEY_VARIABLE, "").strip():
        if not (key.isascii() and key.isprintable()):
            raise CutawayError(f"{KEY_VARIABLE} holds a character that no key has. Set it again.")
        headers["Authorization"] = f"Bearer {key}"
    connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
    with closing(connect(url.hostname or "", url.port, timeout=timeout)) as connection:
        try:
            connection.request("POST", path, json.dumps(body), headers)
            response = connection.getresponse()
        except (OSError, HTTPException) as error:
            raise CutawayError(
                f"{address} did not answer ({first_line(error)}). Check the address, and that the server is running."
            ) from error
        with response:
            _require_stream(address, response, key)
            yield from _chunks(response)


def _require_stream(address: str, response: HTTPResponse, key: str) -> None:
    if response.status != 200:
        said = " ".join(response.read(2000).decode(errors="replace").split())
        said = (said.replace(key, "…") if key else said)[:200]
        advice = (
            f"Set {KEY_VARIABLE} to its key" if response.status in (401, 403) else "Check the address and server_model"
        )
        raise CutawayError(f"{address} answered {response.status} ({said or response.reason}). {advice}.")
    if "text/event-stream" not in response.headers.get("Content-Type", ""):
        raise CutawayError(f"{address} answered with no token stream. Name an OpenAI-compatible API's root.")


def _chunks(response: HTTPResponse) -> Iterator[dict[str, Any]]:
    finished = False
    for event in _events(response):
        if event == "[DONE]":
            return
        try:
            chunk = json.loads(event)
        except ValueError:
            raise ConnectionError("the server sent an event that is not JSON") from None
        if (problem := chunk.get("error")) or chunk.get("object") == "error":
            said = problem.get("message") if isinstance(problem, dict) else problem or chunk.get("message")
            raise ConnectionError(f"the server reported: {said}")
        finished = finished or any(choice.get("finish_reason") for choice in chunk.get("choices") or [])
        yield chunk
    if not finished:
        raise ConnectionError("the server closed it before the reply had ended")


def _events(response: HTTPResponse) -> Iterator[str]:
    """The data of each server-sent event."""
    data: list[str] = []
    while line := response.readline(_LONGEST_EVENT):
        text = line.decode(errors="replace").rstrip("\r\n")
        if text.startswith("data:"):
            data.append(text.removeprefix("data:").strip())
        elif not text and data:
            yield "\n".join(data)
            data = []
    if data == ["[DONE]"]:
        yield data[0]
