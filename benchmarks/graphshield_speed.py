"""What GraphShield costs against a plain forward pass, its peak memory, and how fast its page draws.

python -m benchmarks.graphshield_speed
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import torch

from benchmarks.browser import chromium, serving, settle
from cutaway.engine import load

_PEAK = """
import resource
from cutaway.engine import load, run
text = " ".join(load("graphshield-fit").tables["scores"]["text"])
assert run("graphshield.inspect", prompt=text, max_tokens=2048, fresh=True, keep=False).metrics["tokens"] == 2048
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)
"""

# From the key press to the frame after Plotly has drawn the new figure.
_REDRAW = """() => { window.redrawn = new Promise(done => document.addEventListener("keydown", () => {
    const start = performance.now(), plot = () => document.querySelector(".js-plotly-plot");
    const drawn = () => JSON.stringify(plot()?._fullData?.map(trace => trace.x.length)), before = drawn();
    const look = () => drawn() && drawn() !== before
        ? requestAnimationFrame(() => done(performance.now() - start)) : requestAnimationFrame(look);
    look();
}, {once: true, capture: true})) }"""


def seconds(call, *arguments) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def scoring_ratios(repeats: int = 7) -> None:
    fit = load("graphshield-fit")
    detector = fit.artifact().on()
    network, text = detector.reader.model.network, " ".join(fit.tables["scores"]["text"])
    for characters in (80, 650, 1800):
        ids = torch.tensor([detector.reader.encode(text[:characters]).ids], device=network.device)
        rounds = []
        for _ in range(repeats + 1):
            scoring = seconds(detector, [text[:characters]])
            with torch.no_grad():
                whole = seconds(lambda ids: network(ids, use_cache=False).logits[0, -1, 0].item(), ids)
                body = seconds(lambda ids: network.base_model(ids, use_cache=False)[0][0, -1, 0].item(), ids)
            rounds.append((scoring, scoring / whole, scoring / body))
        scoring, of_whole, of_body = map(statistics.median, zip(*rounds[1:], strict=True))
        print(
            f"{ids.shape[1]} tokens: {scoring:.2f} s, {of_whole:.2f} × a plain pass, {of_body:.2f} × one with no head"
        )


def page_timings(launches: int = 5) -> None:
    """Each visit has a new server, an empty browser cache and no model."""
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as empty, chromium() as browser:
        for path in ("/", "/graphshield") * launches:
            with serving(Path(empty), HF_HOME=empty, HF_HUB_OFFLINE="1") as address:
                page = browser.new_page()
                start = time.perf_counter()
                page.goto(address + path)
                page.wait_for_function("document.querySelector('.js-plotly-plot .point')")  # checked every frame
                times[f"first picture at {path}"].append(time.perf_counter() - start)
                if path != "/":
                    times["redraw after moving the edge slider"] += [ms / 1000 for ms in redraws(page)]
                page.close()
    for name, values in times.items():
        print(f"{name}: median {statistics.median(values):.2f} s, from {min(values):.2f} to {max(values):.2f}")


def redraws(page) -> list[float]:
    times = []
    for _ in range(9):
        settle(page)
        page.evaluate(_REDRAW)
        page.get_by_role("slider", name="Edges drawn").press("ArrowLeft")
        times.append(page.evaluate("window.redrawn"))
    return times


if __name__ == "__main__":
    page_timings()
    scoring_ratios()
    print(f"peak memory at 2,048 tokens: {float(subprocess.check_output([sys.executable, '-c', _PEAK])):.2f} GB")
