"""How a scan's time and peak memory grow with ten times the rows. Each scan has a process of its own."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.harness import Row, printed_by
from cutaway.engine.paths import ASSETS

_FIT = """
import sys
from pathlib import Path
from cutaway.engine import run
from tests.support.tiny import save_tiny
folder = Path(sys.argv[1])
fit = run("graphshield.fit", model=save_tiny(folder / "model"))
for features in ("extended", "tfidf"):
    fit.artifact(features).save(folder / f"{features}.safetensors")
"""

_SCAN = """
import sys
from benchmarks.harness import peak_gigabytes, seconds
from cutaway.engine import run
detector, data = sys.argv[1:]
run("graphshield.scan", detector=detector, data=["So that loading is not timed."], fresh=True, keep=False)
print(seconds(lambda: run("graphshield.scan", detector=detector, data=data, fresh=True, keep=False)), peak_gigabytes())
"""

# A real model's memory would hide the table's. With no model, the table is all there is to grow.
CASES = [("tfidf", "no model", 20_000), ("extended", "a tiny model", 500)]


def write_prompts(path, count):
    """Each differs from every other, in either file, so that no cache answers."""
    texts = pd.read_csv(ASSETS / "examples" / "bakery-prompts.csv")["text"]
    for start in range(0, count, len(texts)):
        part = [f"{text} ({count + start + n})" for n, text in enumerate(texts[: count - start])]
        pd.DataFrame({"text": part}).to_csv(path, mode="a", header=not start, index=False)
    return path


def rows():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run([sys.executable, "-c", _FIT, folder], check=True)
        for features, about, count in CASES:
            files = [write_prompts(folder / f"{size}.csv", size) for size in (count, 10 * count)]
            (short, low), (long, high) = (printed_by(_SCAN, folder / f"{features}.safetensors", f) for f in files)
            yield Row(
                f"Scanning {10 * count:,} rows with {about} takes ≤ 11 × the time and ≤ 1.5 × the memory",
                f"{count:,} rows",
                f"{long / short:.1f} × the time ({long:.0f} s), {high / low:.2f} × the memory ({high:.2f} GB)",
                long <= 11 * short and high <= 1.5 * low,
            )
