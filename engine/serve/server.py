"""The HTTP side: who may ask, how much, and what they get when anything fails. No text is stored or logged."""

import asyncio
import ipaddress
import json
import secrets
import socket
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import httpx2
import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from cutaway.engine.errors import CutawayError
from cutaway.engine.models.chat_api import KEY_VARIABLE, key_in
from cutaway.engine.serve.chat import Relay
from cutaway.engine.serve.moderation import Guards, Queue, RefusalError, inputs_of, result_of

OWN_KEY_VARIABLE = "CUTAWAY_API_KEY"
_BODY_SECONDS = 20


@dataclass(frozen=True)
class Options:
    upstream: str | None
    max_bytes: int
    max_requests: int
    timeout: float

    def __post_init__(self) -> None:
        if not all(limit > 0 for limit in (self.max_bytes, self.max_requests, self.timeout)):
            raise CutawayError("--max-bytes, --max-requests and --timeout must be above 0.")
        if self.upstream is not None and not _is_address(self.upstream):
            raise CutawayError(f"--upstream must look like http://HOST:PORT/v1. Its key goes in {KEY_VARIABLE}.")


def serve(sources: Sequence[str], host: str, port: int, device: str, options: Options) -> None:
    if not _is_loopback(host) and not key_in(OWN_KEY_VARIABLE):
        raise CutawayError(f"Others could reach {host!r}. Set {OWN_KEY_VARIABLE} to a key that clients must send.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise CutawayError(f"Cannot listen on {host}, port {port} ({error}). Choose another --port.") from None
    with listener:
        guards = Guards.load(sources, device)
        if guards.of_replies and not options.upstream:
            raise CutawayError("A guard that was fitted on replies has none to check. Add --upstream.")
        for guard in guards.of_prompts:
            guard(["A first call shows that the guard works, and prepares it."])
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/v1"
        replies = ", ".join(map(repr, guards.of_replies)) or "not checked"
        print(f"Prompts: {', '.join(map(repr, guards.of_prompts))}\nReplies: {replies}", file=sys.stderr)
        print(f"Serving at {address}", flush=True)
        server_for(Service(guards, options)).run([listener])


def server_for(service: "Service") -> uvicorn.Server:
    quiet: dict[str, Any] = {"log_level": "warning", "access_log": False, "server_header": False}
    return uvicorn.Server(uvicorn.Config(service, lifespan="off", ws="none", timeout_graceful_shutdown=5, **quiet))


class Service:
    """An ASGI application. A request counts against the limit until the last byte of its answer is sent."""

    def __init__(self, guards: Guards, options: Options) -> None:
        self._options, self._queue, self._active = options, Queue(guards.of_prompts), 0
        self._key, self._upstream_key = key_in(OWN_KEY_VARIABLE), key_in(KEY_VARIABLE)
        upstream = options.upstream
        self._relay = Relay(upstream, self._queue, guards.of_replies, options.timeout) if upstream else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with AsyncExitStack() as cleanup:
            try:
                response = await self._answer(Request(scope, receive), cleanup)
            except Exception as error:
                refusal = _refusal_for(error)
                headers = {"Retry-After": "1"} if refusal.status == 429 else None
                response = JSONResponse(refusal.body, refusal.status, headers)
            await response(scope, receive, send)

    async def _answer(self, request: Request, cleanup: AsyncExitStack) -> Response:
        route = request.method, request.scope["path"].rstrip("/")
        if route == ("GET", "/health"):
            return JSONResponse({"status": "ok"})
        self._admit(request)
        relay = self._relay if route == ("POST", "/v1/chat/completions") else None
        if not relay and route != ("POST", "/v1/moderations"):
            raise RefusalError(404, "not_found", "POST to /v1/moderations or, with --upstream, /v1/chat/completions.")
        if self._active >= self._options.max_requests:
            raise RefusalError(429, "rate_limit_exceeded", f"{self._active} requests are in progress. Try again.")
        self._active += 1
        cleanup.callback(self._leave)
        body = await self._body(request)
        if relay:
            await relay.check_prompt(body)
            # A key to this server is no business of the next one's.
            theirs = "" if self._key else request.headers.get("Authorization", "")
            upstream = await relay.send(body, f"Bearer {self._upstream_key}" if self._upstream_key else theirs)
            cleanup.push_async_callback(upstream.aclose)
            return await relay.answer(upstream)
        async with asyncio.timeout(self._options.timeout):
            results = [result_of(verdicts) for verdicts in await self._queue.judge(inputs_of(body))]
        return JSONResponse({"id": f"modr-{secrets.token_hex(12)}", "model": "cutaway", "results": results})

    def _leave(self) -> None:
        self._active -= 1

    def _admit(self, request: Request) -> None:
        if self._key:
            if not secrets.compare_digest(
                request.headers.get("Authorization", "").encode(), f"Bearer {self._key}".encode()
            ):
                raise RefusalError(401, "invalid_api_key", f"Send the key in this server's {OWN_KEY_VARIABLE}.")
        elif not _is_loopback(request.url.hostname or ""):  # a web page can point its own name at this machine
            raise RefusalError(403, "invalid_host", f"Call it as localhost, or set {OWN_KEY_VARIABLE} on the server.")

    async def _body(self, request: Request) -> dict[str, Any]:
        if not request.headers.get("Content-Type", "").lower().startswith("application/json"):
            raise RefusalError(415, "invalid_content_type", "Send JSON, with Content-Type: application/json.")
        content, most = bytearray(), self._options.max_bytes
        async with asyncio.timeout(_BODY_SECONDS):
            async for part in request.stream():
                content += part
                if len(content) > most:
                    raise RefusalError(413, "request_too_large", f"A request takes up to {most:,} bytes.")
        with suppress(ValueError, RecursionError):
            if isinstance(body := json.loads(content), dict):
                return body
        raise RefusalError(400, "invalid_json", "The body must be a JSON object.")


def _refusal_for(error: Exception) -> RefusalError:
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, httpx2.HTTPError):
        return RefusalError(502, "upstream_error", f"The upstream server did not answer ({type(error).__name__}).")
    if isinstance(error, TimeoutError | ClientDisconnect):
        return RefusalError(503, "timeout", "The text was not checked in time, so it has not passed.")
    print(f"cutaway: a check failed with {type(error).__name__}.", file=sys.stderr)  # its message may quote the text
    return RefusalError(500, "guard_error", "The text could not be checked, so it has not passed.")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _is_address(address: str) -> bool:
    with suppress(ValueError):
        url = urlsplit(address)
        is_bare = not (url.username or url.password or url.query)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and is_bare
    return False
