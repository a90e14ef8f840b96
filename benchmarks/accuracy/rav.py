"""RAV's accuracy on published multi-view sets, with one set of defaults.

    python -m benchmarks.accuracy.rav FOLDER [accuracy] [shuffled_view] [noise] [weight_search] [paper_recipe]

FOLDER holds the .mat files named below. On one core a study takes a few minutes, and the last over five for one set.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from cutaway.engine import run
from cutaway.engine.methods.rav import RAV, read_views
from cutaway.engine.methods.rav.lab.experiments import scores

CLASSES = {"NGs": 5, "BBCSport": 5, "3-sources": 6, "MSRC-v5": 7, "Handwritten_fea": 10, "Cora": 7}
SEED = 200  # no default was chosen on these seeds
SMALL = ("NGs", "MSRC-v5", "3-sources")
SHOWN = ["acc", "acc_sd", "nmi", "acc_start", "over_start", "over_start_low", "over_start_high"]
SHOWN += ["acc_random_start", "acc_spectral", "acc_kmeans", "acc_best_view"]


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


def noise(_folder: Path) -> pd.DataFrame:
    """How often structure is claimed in independent views: normal ones, and categories, whose rows tie."""
    random, rows = np.random.default_rng(SEED), []
    for count, views, trial in product((60, 200), (2, 3), range(125)):
        drawn = random.integers(3, size=(views, count, 3)) if trial % 2 else random.normal(size=(views, count, 5))
        prepared = RAV(1, seed=trial).prepare(list(drawn))
        rows.append({"kind": "categories" if trial % 2 else "normal", "claimed": prepared.structure_p < prepared.LEVEL})
    return pd.DataFrame(rows).groupby("kind")["claimed"].agg(["mean", "size"])


def _fitted(folder: Path, name: str, **parameters) -> dict:
    read, rav = read_views(str(folder / f"{name}.mat")), RAV(CLASSES[name], **parameters)
    found = rav.fit_prepared(prepared := rav.prepare(read)).labels_
    return {"set": name, **scores(read.labels, found), "modularity": prepared.modularity(found)}


def weight_search(folder: Path) -> pd.DataFrame:
    """The default recipe with both weights at 1, with the pair that modularity picks, and with no alignment loss."""
    forms = {"1 and 1": {}, "searched": {"search_weights": True}, "no alignment": {"alignment": False}}
    rows = [
        _fitted(folder, name, seed=seed, **forms[form]) | {"form": form}
        for name, form, seed in product(SMALL, forms, (SEED, SEED + 1))
    ]
    return pd.DataFrame(rows).pivot_table("acc", "set", "form")


def paper_recipe(folder: Path) -> pd.DataFrame:
    """All 400 epochs, at the loss weights of the same author's earlier work."""
    rows, weights = [], {"contrast_weight": 10, "alignment_weight": 0.001}
    for name in SMALL:
        rows.append(_fitted(folder, name, preset="paper", weighting="paper", seed=SEED, **weights))
        print(rows[-1], flush=True)
    return pd.DataFrame(rows)


if __name__ == "__main__":
    for study in (accuracy, shuffled_view, noise, weight_search, paper_recipe):
        if study.__name__ in (sys.argv[2:] or [study.__name__]):
            print(study(Path(sys.argv[1])).round(3).to_string(), flush=True)
