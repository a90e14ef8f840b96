"""RAV's accuracy on published multi-view sets, with one set of defaults, and what the weights make of a shuffled view.

    python -m benchmarks.accuracy.rav FOLDER

FOLDER holds the .mat files named below. About 5 minutes on two cores.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from cutaway.engine import judge, run
from cutaway.engine.methods.rav import read_views

CLASSES = {"NGs": 5, "BBCSport": 5, "3-sources": 6, "MSRC-v5": 7, "Handwritten_fea": 10, "Cora": 7}
SEED = 200  # no default was chosen on these seeds
SHOWN = ["acc", "acc_sd", "nmi", "acc_start", "acc_random_start", "acc_spectral", "acc_kmeans", "acc_best_view"]


def accuracy(folder: Path) -> pd.DataFrame:
    sources = {name: (folder / f"{name}.mat", k) for name, k in CLASSES.items()}
    sources |= {"digits": ("digits", 10), "tumours": ("tumours", 2)}
    runs = {
        name: run("rav.cluster", data=data, clusters=k, seed=SEED, repeats=5) for name, (data, k) in sources.items()
    }
    return pd.DataFrame({name: result.metrics for name, result in runs.items()}).T[SHOWN]


def shuffled_view(folder: Path) -> pd.DataFrame:
    """A copy of the first view, with its rows shuffled, is added last. Rank 1 is the lowest weight."""
    rows = {}
    for name, clusters in CLASSES.items():
        read = read_views(str(folder / f"{name}.mat"))
        views = list(read.views.values())
        views.append(views[0][np.random.default_rng(SEED).permutation(read.rows)])
        result = run("rav.cluster", data=views, labels=read.labels, clusters=clusters, seed=SEED)
        weights = result.tables["views"].filter(like="weight")
        rows[name] = {
            **weights.iloc[-1],
            **weights.rank().iloc[-1].add_prefix("rank of "),
            "acc": result.metrics["acc"],
        }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    for measure in (accuracy, shuffled_view):
        print(measure(Path(sys.argv[1])).round(3).to_string(), flush=True)
    claim = judge("rav", clusters=10)
    print("The claim, on the digits:", claim.verdict, claim.measured, claim.baseline, claim.difference)
