"""RAV's time against the paper's recipe, and how its time and memory grow with the rows.

    python -m benchmarks.rav_speed FOLDER

FOLDER holds Handwritten_fea.mat (2,000 rows, six views).
"""

import subprocess
import sys
import time
from pathlib import Path

from cutaway.engine import run
from cutaway.engine.methods.rav import RAV, read_views

_GROWTH = """
import resource, sys, time
import numpy as np
from cutaway.engine import run
import cutaway.engine.methods.rav.experiments
rows, random = int(sys.argv[1]), np.random.default_rng(0)
labels = random.integers(10, size=rows)
views = [(random.normal(size=(10, w))[labels] + 2 * random.normal(size=(rows, w))).astype("f4") for w in (50, 100, 200)]
start = time.perf_counter()
accuracy = run("rav.cluster", data=views, labels=labels, clusters=10, fresh=True, keep=False).metrics["acc"]
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
print(f"{rows:,} rows: {time.perf_counter() - start:.1f} s, {peak:.2f} GB, accuracy {accuracy:.3f}")
"""


def seconds(call, *arguments, **options) -> float:
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


if __name__ == "__main__":
    for rows in (10_000, 30_000, 100_000):  # first, since a child's peak memory starts from its parent's
        subprocess.run([sys.executable, "-c", _GROWTH, str(rows)], check=True)
    file = str(Path(sys.argv[1]) / "Handwritten_fea.mat")
    views = read_views(file).views
    RAV(10, epochs=1).fit(views)  # so that no timing holds an import
    fast = seconds(RAV(10).fit, views)
    whole = seconds(run, "rav.cluster", data=file, clusters=10, fresh=True, keep=False)
    one, two = (seconds(RAV(10, preset="paper", epochs=epochs).fit, views) for epochs in (1, 2))
    paper = one + 199 * (two - one)
    print(f"fit: {fast:.1f} s; the whole experiment, with its random start and baselines: {whole:.1f} s")
    print(f"the paper's recipe, extrapolated from 4 epochs to 400: {paper:,.0f} s, {paper / fast:,.0f} × the fit")
