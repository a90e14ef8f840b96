"""How fast pages open, redraw and answer in Chromium, and how fast the published site builds and draws."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.harness import Row, without
from cutaway.app.navigation import page_addresses
from cutaway.engine import publish
from cutaway.engine.lab import built_in_methods
from cutaway.engine.methods.graphshield import Detector
from tests.support.browser import CHROMIUM, chromium, serving, settle

_IS_DRAWN = "document.querySelector('.js-plotly-plot .main-svg')"
# From the next key press or click to the frame after Plotly has drawn another figure.
_REDRAW = """event => { window.redrawn = 0; addEventListener(event, () => {
    const start = performance.now(), plot = document.querySelector(".js-plotly-plot");
    plot.once("plotly_react", () => requestAnimationFrame(() => (window.redrawn = (performance.now() - start) / 1000)));
}, {once: true, capture: true}) }"""


def median_row(target: str, times: list[float], limit: float) -> Row:
    median = statistics.median(times)
    return Row(target, "", f"{median:.2f} s ({min(times):.2f} to {max(times):.2f} in {len(times)})", median <= limit)


def first_visit(browser, home: Path, number: int) -> tuple[float, float]:
    """A new server and an empty browser cache: the first picture, and the verdict on a prompt typed 10 s later."""
    with serving(home) as address, browser.new_page() as page:
        start = time.perf_counter()
        page.goto(f"{address}/graphshield")
        page.wait_for_function(_IS_DRAWN)
        picture = time.perf_counter() - start
        page.wait_for_timeout(10_000)
        page.get_by_role("textbox", name="Prompt").fill(f"Do you have a table for {number + 2} on Friday?")
        start = time.perf_counter()
        page.get_by_role("button", name="Trace", exact=True).last.click()
        page.wait_for_function("document.querySelector('p.finding').innerText.startsWith('Passed')")
        return picture, time.perf_counter() - start


def redraw(page, event: str, act) -> float:
    page.wait_for_timeout(1000)
    page.evaluate(_REDRAW, event)
    act()
    return page.wait_for_function("window.redrawn", timeout=10_000).json_value()


def opening(page, name: str) -> float:
    """From the click in the menu to the page's first picture."""
    group, title, _ = page_addresses()[name]
    page.get_by_test_id("stTopNavSection").filter(has_text=group, visible=True).click()
    link = page.locator(f'a[data-testid^="stTopNav"][href$="/{name}"]').filter(visible=True)
    link.hover()
    page.evaluate("document.querySelectorAll('.js-plotly-plot').forEach(plot => plot.classList.add('old'))")
    start = time.perf_counter()
    link.dispatch_event("click")
    page.wait_for_function("document.querySelector('.js-plotly-plot:not(.old) .main-svg')")
    took = time.perf_counter() - start
    assert page.title() == title
    page.keyboard.press("Escape")
    settle(page)
    return took


def lab_rows(browser, home: Path):
    Detector.load()(["This puts the model on the disk."])
    pictures, verdicts = zip(*(first_visit(browser, home, number) for number in range(3)), strict=True)
    yield median_row("The first picture, from a new server in a new browser, comes in ≤ 3 s", pictures, 3)
    yield median_row("A first prompt, typed 10 s after the page opens, has its verdict in ≤ 2 s", verdicts, 2)
    no_models = {"HF_HOME": os.fspath(home), "HF_HUB_OFFLINE": "1"}
    with serving(home, **no_models) as address, browser.new_page(viewport={"width": 1366, "height": 900}) as page:
        page.goto(f"{address}/graphshield")
        page.wait_for_timeout(10_000)
        slider = page.get_by_role("slider", name="Heaviest lines drawn")
        times = [redraw(page, "keydown", lambda: slider.press("ArrowLeft")) for _ in range(7)]
        yield median_row("A view control that works in the browser redraws in ≤ 0.15 s", times, 0.15)
        colours = [page.get_by_text(name, exact=True) for name in ("Likeness to the anchor", "Word's effect") * 3]
        times = [redraw(page, "pointerup", each.click) for each in colours]
        yield median_row("A view control that asks the server redraws in ≤ 0.15 s", times, 0.15)
        names = sorted(built_in_methods(), key=lambda name: name == "graphshield")
        yield median_row("A method's page opens from the menu in ≤ 1 s", [opening(page, name) for name in names], 1)


def site_rows(browser, folder: Path):
    start = time.perf_counter()
    publish(to=folder)
    took, size = time.perf_counter() - start, sum(path.stat().st_size for path in folder.rglob("*")) / 1e6
    yield Row(
        "The site builds in ≤ 60 s, and holds ≤ 40 MB", "", f"{took:.0f} s, {size:.0f} MB", took <= 60 and size <= 40
    )
    times = []
    for name in built_in_methods():
        with browser.new_page() as page:
            start = time.perf_counter()
            page.goto((folder / f"{name}.html").as_uri(), wait_until="commit")
            page.wait_for_function(_IS_DRAWN)
            times.append(time.perf_counter() - start)
    yield median_row("A published page's first picture comes in ≤ 1 s", times, 1)


def rows():
    if not CHROMIUM:
        yield without("The pages' timings", "Chromium")
        return
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        yield from lab_rows(browser, Path(folder))
        yield from site_rows(browser, Path(folder, "site"))
