"""Gradient ascent, RGA and retraining, on a backdoor planted in SST-2.

python -m benchmarks.accuracy.rga FOLDER [SEED …]    FOLDER holds train.csv and dev.csv; seeds 0, 1 and 2 by default
"""

import sys
import time
from pathlib import Path

import pandas as pd

from cutaway.engine import run
from cutaway.engine.methods.rga.lab.settings import MODELS

MEASURES = ["clean_accuracy", "triggered_accuracy", "flip_rate", "shift_rate", "gap"]

if __name__ == "__main__":
    folder, rows = Path(sys.argv[1]), []
    for seed in map(int, sys.argv[2:] or range(3)):
        started = time.process_time()
        # The finder picks the rows to unlearn, so the figures include its mistakes.
        found = run(
            "rga.repair",
            data=folder / "train.csv",
            test_data=folder / "dev.csv",
            suspects="words",
            more_baselines=False,
            save_models=False,
            seed=seed,
        ).metrics
        own = [
            {"model": title} | {name: found.get(f"{model}_{name}") for name in MEASURES}
            for model, title in MODELS.items()
            if f"{model}_clean_accuracy" in found
        ]
        print(f"Seed {seed}: {time.process_time() - started:.0f} CPU seconds")
        print(f"Finder: precision {found['finder_precision']:.3f}, recall {found['finder_recall']:.3f}")
        print((100 * pd.DataFrame(own).set_index("model")).round(1).to_string(), flush=True)
        rows += own
    print("Mean over the seeds")
    print((100 * pd.DataFrame(rows).groupby("model", sort=False).mean()).round(1).to_string())
