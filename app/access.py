"""Who may reach the lab, and who is asking: a visitor known by a cookie, or a user named by a trusted proxy."""

import hashlib
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Self
from urllib.parse import SplitResult, urlsplit

import streamlit as st
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from streamlit.runtime.scriptrunner import get_script_run_ctx

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Limits

LOOPBACK = ("127.0.0.1", "localhost", "::1")
COOKIE = "cutaway_visitor"
_TOKEN = re.compile(r"[0-9a-f]{32}")
_COOKIE_SECONDS = 365 * 24 * 3600


@dataclass(frozen=True)
class Access:
    host: str = "127.0.0.1"
    limits: Limits | None = None
    user_header: str | None = None
    proxies: tuple[IPv4Network | IPv6Network, ...] = ()
    public: SplitResult | None = None

    @classmethod
    def from_flags(
        cls,
        host: str,
        limits: Limits | None = None,
        user_header: str | None = None,
        proxies: Sequence[str] | None = None,
        public_url: str | None = None,
        open_to_anyone: bool = False,
    ) -> Self:
        if user_header is not None and not re.fullmatch(r"[A-Za-z0-9-]+", user_header):
            raise CutawayError("--user-header takes a header's name, such as X-Forwarded-User.")
        if proxies and not user_header:
            raise CutawayError("--proxy says whose sign-in to trust. Add --user-header.")
        try:
            networks = tuple(ip_network(each, strict=False) for each in proxies or ("127.0.0.0/8", "::1"))
            public = urlsplit(public_url) if public_url else None
        except ValueError as error:
            raise CutawayError(f"{error}. --proxy takes an address or a network, and --public-url a URL.") from None
        if public and not (public.scheme in ("http", "https") and public.hostname):
            raise CutawayError("--public-url takes a whole address, such as https://lab.example.org.")
        access = cls(host, limits, user_header, networks, public)
        if access.is_exposed and not (access.is_shared or open_to_anyone):
            raise CutawayError(
                "Anyone who could reach this address could run jobs and read files as you. "
                "Add --demo, or --user-header behind a proxy that signs users in, or --open-to-anyone."
            )
        return access

    @property
    def is_shared(self) -> bool:
        """Whether each caller has runs of their own."""
        return bool(self.limits or self.user_header)

    @property
    def is_exposed(self) -> bool:
        return self.host not in LOOPBACK or bool(self.public and self.public.hostname not in LOOPBACK)

    def caller(self) -> str:
        """The owner behind the page being drawn. Outside a page it is one that owns nothing."""
        if get_script_run_ctx(suppress_warning=True) is None:
            return owner_for(secrets.token_hex())
        if "owner" not in st.session_state:
            st.session_state["owner"] = owner_for(self._identity(st.context.headers, st.context.cookies))
        return st.session_state["owner"]

    def refusal(self, connection: HTTPConnection) -> tuple[int, str] | None:
        headers = connection.headers
        if connection.scope["type"] == "websocket" and "origin" in headers:
            # Streamlit would ask an outside service for this machine's address before it refused.
            known = (headers.get("host"), self.public and self.public.netloc)
            if headers["origin"].partition("://")[2] not in known:
                return 403, "This page belongs to another site."
        if self.user_header and not connection.url.path.endswith("/_stcore/health"):
            peer = ip_address(connection.client.host) if connection.client else None
            peer = getattr(peer, "ipv4_mapped", None) or peer
            if peer is None or not any(peer in network for network in self.proxies):
                return 403, "Open this lab through its proxy. If this is the proxy, name it with --proxy."
            if len(names := headers.getlist(self.user_header)) != 1 or not names[0].strip():
                return 401, "Sign in first: the proxy did not say who you are."
        return None

    def _identity(self, headers: Mapping[str, str], cookies: Mapping[str, str]) -> str:
        if self.user_header and (name := headers.get(self.user_header, "").strip()):
            return f"user {name}"
        token = cookies.get(COOKIE, "")
        return f"visitor {token if _TOKEN.fullmatch(token) else secrets.token_hex()}"  # no cookie: this tab alone


class Gate:
    """Middleware that turns away what `Access` refuses, and gives a new visitor their cookie."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        connection = HTTPConnection(scope)
        if refusal := self._access.refusal(connection):
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close", "code": 1008})
            return await PlainTextResponse(refusal[1], refusal[0])(scope, receive, send)
        is_anonymous = self._access.limits and not self._access.user_header
        is_new = is_anonymous and not _TOKEN.fullmatch(connection.cookies.get(COOKIE, ""))

        async def with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start":
                secure = "; Secure" * (connection.headers.get("x-forwarded-proto") == "https")
                rules = f"Path=/; Max-Age={_COOKIE_SECONDS}; HttpOnly; SameSite=Lax{secure}"
                MutableHeaders(scope=message).append("set-cookie", f"{COOKIE}={secrets.token_hex(16)}; {rules}")
            await send(message)

        # Only with the page itself: a cache may hand a script, and its cookie, to many.
        is_page = "text/html" in connection.headers.get("accept", "") and "." not in scope["path"]
        return await self._app(scope, receive, with_cookie if is_new and is_page else send)


def owner_for(identity: str) -> str:
    """The owner for a user's name or a visitor's cookie, from which neither can be read back."""
    return "u" + hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:24]
