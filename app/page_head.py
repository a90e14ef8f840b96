"""Adds the lab's scripts to every page's head. plotly.js is the Python package's own, so no page needs the network."""

from importlib.resources import files

from plotly.offline import get_plotlyjs_version
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import FileResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

PLOTLY_PATH = f"cutaway/plotly-{get_plotlyjs_version()}.js"
# On a phone, Streamlit would leave its menu open over the page that was chosen, and remember it as open.
_SHUT_MENU = """addEventListener("click", ({ target }) => target.closest('[data-testid="stSidebarNavLink"]')
    && setTimeout(() => document.querySelector('[data-testid="stSidebarCollapseButton"] button')?.click()))"""
_TAG = f'<script async src="{PLOTLY_PATH}"></script><script>{_SHUT_MENU}</script></head>'.encode()


class PageHead:
    """Middleware. With plotly.js named in the head, the browser parses it while Streamlit starts."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif scope["path"].endswith(f"/{PLOTLY_PATH}"):
            library = str(files("plotly") / "package_data" / "plotly.min.js")
            await FileResponse(library, headers={"Cache-Control": "max-age=31536000, immutable"})(scope, receive, send)
        elif "text/html" in Headers(scope=scope).get("accept", "") and "." not in scope["path"]:
            await self._page(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _page(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_tag(message: Message) -> None:
            if message["type"] == "http.response.start":
                del MutableHeaders(scope=message)["content-length"]
            elif message["type"] == "http.response.body":
                message["body"] = message.get("body", b"").replace(b"</head>", _TAG, 1)
            await send(message)

        del MutableHeaders(scope=scope)["accept-encoding"]  # a compressed page could not be edited
        await self._app(scope, receive, with_tag)
