"""Starts the lab. It listens on loopback unless told otherwise, and makes no outside request."""

import os
import socket
import sys
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from threading import Timer

import streamlit as st
from starlette.middleware import Middleware

from cutaway.app import home
from cutaway.app.navigation import render
from cutaway.app.panel import JOBS
from cutaway.app.plotly_script import PlotlyScript
from cutaway.engine.inputs.limits import MOST_BYTES
from cutaway.engine.lab.errors import CutawayError
from cutaway.engine.lab.home import ASSETS

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def serve(host: str = "127.0.0.1", port: int | None = None, *, open_browser: bool = True) -> None:
    port = _free_port(host, port)
    shown = "localhost" if host in ("0.0.0.0", "::", "::1") else host
    if host not in _LOOPBACK:
        print(f"Anyone who can reach {host} can run jobs and read files as you.", file=sys.stderr)

    home.cover().to_json()  # Plotly and Arrow load slowly the first time; no visitor should wait for that

    @asynccontextmanager
    async def lifespan(_app: object) -> AsyncIterator[None]:
        print(f"Cutaway is at http://{shown}:{port}  (Ctrl+C stops it)", flush=True)
        has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
        if open_browser and has_screen:
            Timer(0.5, webbrowser.open, [f"http://{shown}:{port}"]).start()
        yield
        JOBS.close()

    st.App(render, lifespan=lifespan, middleware=[Middleware(PlotlyScript)]).run(
        config=configuration(host, port, shown)
    )


def configuration(host: str, port: int, shown: str) -> dict[str, object]:
    return {
        "server.address": host,
        "server.port": port,
        **({"server.allowedHosts": list(_LOOPBACK)} if host in _LOOPBACK else {}),
        "server.headless": True,
        "server.fileWatcherType": "none",
        "server.maxUploadSize": MOST_BYTES // 1_000_000,
        "browser.serverAddress": shown,  # or Streamlit asks an outside service for this machine's address
        "browser.gatherUsageStats": False,
        "runner.postScriptGC": False,  # a full collection after every click delays the redraw
        "logger.hideWelcomeMessage": True,
        "client.toolbarMode": "viewer",
        "client.showErrorDetails": "none",
        "client.showErrorLinks": False,
        "client.disableDataExport": True,  # its CSV would let a prompt become a formula; the Export tab's does not
        "theme.base": str(ASSETS / "theme.toml"),
    }


def _free_port(host: str, wanted: int | None) -> int:
    reason: object = ""
    for port in range(8501, 8601) if wanted is None else [wanted]:
        try:
            with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
                return trial.getsockname()[1]
        except (OSError, OverflowError) as error:
            reason = error
    raise CutawayError(f"The lab cannot listen on {host} ({reason}). Choose another --port or --host.")
