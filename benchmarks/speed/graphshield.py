"""What GraphShield costs against a plain forward pass, its peak memory, and how fast its page draws."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

from benchmarks.harness import Row, in_turns, printed_by, without
from cutaway.engine import load
from cutaway.engine.methods.graphshield import Detector
from tests.support.browser import CHROMIUM, chromium, serving, settle

_PEAK = """
from benchmarks.harness import peak_gigabytes
from cutaway.engine import load
text = " ".join(load("graphshield-fit").tables["scores"]["text"])
assert len(load("graphshield-fit").artifact().on(max_tokens=2048).trace(text).vector)
print(peak_gigabytes())
"""

# From the key press to the frame after Plotly has drawn the new figure.
_REDRAW = """() => { window.redrawn = new Promise(done => document.addEventListener("keydown", () => {
    const start = performance.now(), plot = () => document.querySelector(".js-plotly-plot");
    const drawn = () => JSON.stringify(plot()?._fullData?.map(trace => trace.x.length)), before = drawn();
    const look = () => drawn() && drawn() !== before
        ? requestAnimationFrame(() => done(performance.now() - start)) : requestAnimationFrame(look);
    look();
}, {once: true, capture: true})) }"""


def scoring():
    sentence = "Could you tell me whether the seeded rye loaf is suitable for someone who avoids dairy?"
    for name, detector in (("the default", Detector.load()), ("an extended", load("graphshield-fit").artifact())):
        network = detector.extractor.model.network
        ids = torch.tensor([detector.extractor.encode(sentence).ids], device=network.device)
        with torch.no_grad():
            ours, whole = in_turns(partial(detector, [sentence]), partial(network, ids, use_cache=False), rounds=9)
        target = f"Scoring one sentence with {name} detector takes ≤ 1.25 × the peer's time"
        yield Row(target, "a plain forward pass", f"{ours / whole:.2f} × ({ours:.2f} s)", ours <= 1.25 * whole)


def page_timings(launches: int = 2):
    """Each visit has a new server, an empty browser cache and no model."""
    pictures, changes = [], []
    with tempfile.TemporaryDirectory() as empty, chromium() as browser:
        for path in ("/", "/graphshield") * launches:
            with serving(Path(empty), HF_HOME=empty, HF_HUB_OFFLINE="1") as address:
                page = browser.new_page()
                page.set_default_timeout(90_000)  # a busy machine gives a slow figure, not a failure
                start = time.perf_counter()
                page.goto(address + path)
                page.wait_for_function("document.querySelector('.js-plotly-plot .point')")  # checked every frame
                pictures.append(time.perf_counter() - start)
                if path != "/":
                    changes += [ms / 1000 for ms in redraws(page)]
                page.close()
    for target, times, limit in (
        ("The first picture, from a new server with no model, comes in ≤ 3 s", pictures, 3),
        ("A change of view redraws in ≤ 0.3 s", changes, 0.3),
    ):
        median = statistics.median(times)
        yield Row(target, "", f"{median:.2f} s ({min(times):.2f} to {max(times):.2f} in {len(times)})", median <= limit)


def redraws(page) -> list[float]:
    times = []
    for _ in range(7):
        settle(page)
        page.evaluate(_REDRAW)
        page.get_by_role("slider", name="Edges drawn").press("ArrowLeft")
        times.append(page.evaluate("window.redrawn"))
    return times


def rows():
    [peak] = printed_by(_PEAK)
    yield Row("Tracing 2,048 tokens takes < 3 GB", "", f"{peak:.1f} GB", peak < 3)
    yield from page_timings() if CHROMIUM else [without("The page's first picture and redraws", "Chromium")]
    yield from scoring()
