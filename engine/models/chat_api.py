"""A model behind an OpenAI-compatible chat API."""

from __future__ import annotations

import json
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

import httpx2

from cutaway.engine.errors import CutawayError, first_line

KEY_VARIABLE = "CUTAWAY_SERVER_KEY"
_PATH = "/chat/completions"


def chat_stream(
    address: str, model: str, prompt: str, *, timeout: float = 60, **options: Any
) -> Generator[dict[str, Any], None, None]:
    """A reply from an OpenAI-compatible server, such as vLLM's, as chunks. `options` go into the request's body.

    `address` is the API's root, which usually ends in /v1. No redirect is followed and no proxy is used, so the key in
    CUTAWAY_SERVER_KEY goes nowhere else. Closing the stream makes the server stop writing.
    """
    target = chat_url(address)
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": prompt}], "stream": True, **options})
    headers = {"Content-Type": "application/json", "Accept": "text/event-stream", "Accept-Encoding": "identity"}
    if key := key_in(KEY_VARIABLE):
        headers["Authorization"] = f"Bearer {key}"
    # A client that is given its transport takes no proxy from the environment.
    with httpx2.Client(transport=httpx2.HTTPTransport(), follow_redirects=False, timeout=timeout) as client:
        try:
            response = client.send(client.build_request("POST", target, content=body, headers=headers), stream=True)
        except (httpx2.TransportError, httpx2.InvalidURL) as error:
            raise CutawayError(
                f"{address} did not answer ({first_line(error)}). Check the address, and that the server is running."
            ) from error
        with closing(response):
            _require_stream(address, response, key)
            yield from _chunks(data for event in httpx2.EventSource(response) if (data := event.data.strip()))


def chat_url(address: str) -> str:
    url = urlsplit(address)
    path = (url.path.rstrip("/").removesuffix(_PATH) or "/v1") + _PATH
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path}"


def key_in(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise CutawayError(f"{variable} holds a character that no key has. Set it again.")
    return key


def _require_stream(address: str, response: httpx2.Response, key: str) -> None:
    if response.status_code != 200:
        said = " ".join(next(response.iter_bytes(2000), b"").decode(errors="replace").split())
        said = (said.replace(key, "…") if key else said)[:200]
        advice = {
            **dict.fromkeys((401, 403), f"Set {KEY_VARIABLE} to its key"),
            429: "That is its rate limit or its quota. Wait, then try again",
        }.get(response.status_code, "Check the address and server_model")
        raise CutawayError(f"{address} answered {response.status_code} ({said or response.reason_phrase}). {advice}.")
    if "text/event-stream" not in response.headers.get("Content-Type", ""):
        raise CutawayError(f"{address} answered with no token stream. Name an OpenAI-compatible API's root.")


def _chunks(events: Iterable[str]) -> Iterator[dict[str, Any]]:
    finished = False
    for event in events:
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
