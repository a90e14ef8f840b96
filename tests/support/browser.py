"""A lab on loopback and a Chromium to drive it, for the browser tests, the timings and the covers."""

import os
import re
import shutil
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from playwright.sync_api import Browser, Locator, Page, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
CUTAWAY = str(Path(sys.executable).with_name("cutaway"))


@contextmanager
def serving(home: Path, *flags: str, command: str = CUTAWAY, **environment: str) -> Iterator[str]:
    """Start the lab on a free port, and give its address."""
    with subprocess.Popen(
        [command, "--port", "0", "--no-browser", *flags],
        env={**os.environ, "CUTAWAY_HOME": str(home), **environment},
        cwd=home,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            address = next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line)))
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            for _ in range(300):
                with suppress(OSError), direct.open(f"{address}/_stcore/health", timeout=5):
                    break
                time.sleep(0.1)
            yield address
        finally:
            server.terminate()


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)
        try:
            yield browser
        finally:
            browser.close()


def settle(page: Page) -> None:
    """Wait until the script has run and its charts are drawn."""
    page.wait_for_selector(".js-plotly-plot .main-svg", timeout=90_000)
    page.wait_for_timeout(300)
    page.wait_for_selector('[data-test-script-state="notRunning"]', timeout=90_000)
    page.wait_for_timeout(300)


def click_point(page: Page, point: Locator) -> None:
    """Plotly reads the mouse on a layer above its points, and needs a hover before a click."""
    point.scroll_into_view_if_needed()
    box = point.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x - 2, y)
    page.mouse.move(x, y)
    page.wait_for_selector(".hoverlayer .hovertext")
    page.mouse.click(x, y)
