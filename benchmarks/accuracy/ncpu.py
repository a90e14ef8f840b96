"""NcPU beside its baselines, on held-out rows. Each seed has its own known positives and its own split.

python -m benchmarks.accuracy.ncpu [digits] [paper] [tumours] [text] [images]      text needs CUTAWAY_DATA
"""

import os
import sys
import tempfile
from pathlib import Path

import pandas as pd
from PIL import Image

from cutaway.engine import run
from cutaway.engine.lab.core.claims import judge
from cutaway.engine.methods.ncpu.lab.data import digits
from cutaway.engine.methods.ncpu.lab.settings import PAPER_FORM

SEEDS = 5


def show(name: str, seeds: int = SEEDS, **settings: object) -> None:
    tables = [run("ncpu.fit", seed=seed, **settings).tables["comparison"] for seed in range(seeds)]
    summary = pd.concat(tables).groupby("method", sort=False).agg({"accuracy": ["mean", "std"], "auc": "mean"})
    print(name, summary.round(3).to_string(), sep="\n", flush=True)


def paper() -> None:
    judged = judge("ncpu")
    print(PAPER_FORM, judged.verdict, judged.measured, judged.baseline, judged.difference, flush=True)


def text() -> None:
    sentences = pd.read_csv(Path(os.environ["CUTAWAY_DATA"]) / "sst2" / "train.csv").sample(1500, random_state=0)
    show("SST-2", 10, data=sentences, reveal=214)


def images() -> None:
    rows = digits()
    with tempfile.TemporaryDirectory() as folder:
        for number, (pixels, truth) in enumerate(zip(rows.pictures[:1000], rows.truth, strict=False)):
            path = Path(folder, "positive" if truth else "negative", f"{number:04}.png")
            path.parent.mkdir(exist_ok=True)
            Image.fromarray(pixels).save(path)
        show("Digits as PNG files", 3, data=folder, reveal=143, image_size=56)


PARTS = {
    "digits": lambda: show("Digits", baselines_with_noisncl=True),
    "paper": paper,
    "tumours": lambda: show("Tumours", data="tumours", baselines_with_noisncl=True),
    "text": text,
    "images": images,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
