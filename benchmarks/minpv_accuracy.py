"""MinPV's mutual information beside its baselines, on samples whose truth is known.

python -m benchmarks.minpv_accuracy [pairs] [plane]
"""

import sys

import pandas as pd

from cutaway.engine import run

SHOWN = ["mi_true", "mi", "mi_classifier", "mi_gaussians", "mi_neighbours", "rmse", "rmse_classifier", "rmse_gaussians"]
CASES = {
    "pairs": {f"seed {seed}": {"seed": seed} for seed in range(5)},
    "plane": {
        name: {"data": name, "dimensions": 2, "nats": 0.5}
        for name in ("gaussian-pairs", "gamma-exponential", "additive-noise")
    },
}

if __name__ == "__main__":
    for part in sys.argv[1:] or CASES:
        rows = {name: run("minpv.information", **settings).metrics for name, settings in CASES[part].items()}
        table = pd.DataFrame(rows).T.filter(SHOWN)
        if part == "pairs":
            table = pd.concat([table, table.agg(["mean", "std"])])
        print(table.round(3).to_string(), flush=True)
