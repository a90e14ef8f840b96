"""Starts the lab. It listens on loopback unless told otherwise, and makes no outside request."""

import os
import socket
import sys
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from threading import Event, Thread, Timer

import streamlit as st
from starlette.middleware import Middleware

from cutaway.app.access import LOOPBACK, Access, Gate
from cutaway.app.navigation import render
from cutaway.app.page_head import PageHead
from cutaway.app.widgets.charts import kept
from cutaway.app.widgets.panel import JOBS
from cutaway.engine.context import enforce_limits, identify_with
from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.limits import MOST_BYTES
from cutaway.engine.lab import Result, all_runs, load, overview, plugin_problems, remove_expired
from cutaway.engine.paths import ASSETS

_SWEEP_SECONDS = 300


def serve(access: Access, port: int | None = None, *, open_browser: bool = True) -> None:
    port = _free_port(access.host, port)
    shown = "localhost" if access.host in ("0.0.0.0", "::", "::1") else access.host
    address = f"http://{shown}:{port}{access.public.path.rstrip('/') if access.public else ''}"
    if access.is_exposed and not access.is_shared:
        print("Anyone who can reach this lab can run jobs and read files as you.", file=sys.stderr)

    for problem in plugin_problems():
        print(problem, file=sys.stderr)
    kept(
        Result.figure, load(overview().flagships[0].cover)
    )  # Plotly and Arrow load slowly the first time; no visitor should wait for that
    enforce_limits(access.limits)
    identify_with(access.caller if access.is_shared else None)
    os.environ["FORWARDED_ALLOW_IPS"] = ""  # or uvicorn would replace the proxy's address with one from a header

    @asynccontextmanager
    async def lifespan(_app: object) -> AsyncIterator[None]:
        print(f"Cutaway is at {address}  (Ctrl+C stops it)", flush=True)
        has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
        if open_browser and has_screen and not access.user_header:
            Timer(0.5, webbrowser.open, [address]).start()
        stopped = Event()
        Thread(target=_look_after_store, args=[stopped], daemon=True).start()
        yield
        stopped.set()
        JOBS.close()

    middleware = [Middleware(Gate, access), Middleware(PageHead)]
    st.App(render, lifespan=lifespan, middleware=middleware).run(config=configuration(access, port, shown))


def configuration(access: Access, port: int, shown: str) -> dict[str, object]:
    public = access.public
    hosts = [*LOOPBACK, *([public.hostname] if public else [])]
    return {
        "server.address": access.host,
        "server.port": port,
        **({"server.allowedHosts": hosts} if access.host in LOOPBACK else {}),
        "server.corsAllowedOrigins": [f"{public.scheme}://{public.netloc}"] if public else [],
        "server.baseUrlPath": public.path.strip("/") if public else "",
        "server.headless": True,
        "server.fileWatcherType": "none",
        "server.maxUploadSize": access.limits.upload_mb if access.limits else MOST_BYTES // 1_000_000,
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


def _look_after_store(stopped: Event) -> None:
    all_runs()  # so that the first look at the history does not build its index
    while not stopped.is_set():
        with suppress(OSError):
            remove_expired()
        stopped.wait(_SWEEP_SECONDS)


def _free_port(host: str, wanted: int | None) -> int:
    reason: object = ""
    for port in range(8501, 8601) if wanted is None else [wanted]:
        try:
            with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
                return trial.getsockname()[1]
        except (OSError, OverflowError) as error:
            reason = error
    raise CutawayError(f"The lab cannot listen on {host} ({reason}). Choose another --port or --host.")
