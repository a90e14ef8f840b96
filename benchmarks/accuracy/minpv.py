"""MinPV's mutual information beside its baselines, on samples whose truth is known.

python -m benchmarks.accuracy.minpv [pairs] [plane] [paths-plain] [paths]
"""

import sys

import pandas as pd

from cutaway.engine import run
from cutaway.engine.methods.minpv.lab.settings import METHOD

SHOWN = ["mi_true", "mi", "mi_classifier", "mi_gaussians", "mi_neighbours", "rmse", "rmse_classifier", "rmse_gaussians"]
CASES = {
    "pairs": {f"seed {seed}": {"seed": seed} for seed in range(5)},
    "plane": {
        name: {"data": name, "dimensions": 2, "nats": 0.5}
        for name in ("gaussian-pairs", "gamma-exponential", "additive-noise")
    },
}
PATHS = {"paths-plain": METHOD.claim.settings, "paths": {"repeats": 3}}


def information(part: str) -> pd.DataFrame:
    rows = {name: run("minpv.information", **settings).metrics for name, settings in CASES[part].items()}
    table = pd.DataFrame(rows).T.filter(SHOWN)
    return pd.concat([table, table.agg(["mean", "std"])]) if part == "pairs" else table


def paths(part: str) -> pd.DataFrame:
    table = run("minpv.compare", **PATHS[part]).tables["comparison"]
    return table.groupby("method", sort=False)[["variance", "kl", "rmse"]].agg(["mean", "std"])


if __name__ == "__main__":
    for name in sys.argv[1:] or [*CASES, *PATHS]:
        print((paths if name in PATHS else information)(name).round(3).to_string(), flush=True)
