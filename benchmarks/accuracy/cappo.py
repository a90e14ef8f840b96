"""CaPPO's figures: `tiny`, `scales`, or `real PAIRS.csv`."""

import sys
import time

import pandas as pd

from cutaway.engine import run
from cutaway.engine.methods.cappo.lab.experiments import line_of_ppo
from cutaway.engine.methods.cappo.lab.settings import METHOD

COLUMNS = ["win_rate", "examiner_win_rate", "srr", "above_line", "reward", "entropy", "kl", "self_bleu", "valid"]


def policies(**settings: object) -> pd.DataFrame:
    began = time.process_time()
    result = run("cappo.train", **settings)
    table = result.tables["policies"].copy()
    lines = [line_of_ppo(table[table["temperature"] == row.temperature], row.win_rate) for row in table.itertuples()]
    table["above_line"] = table["srr"] - pd.Series(lines, dtype=float)
    gains = {name: round(value, 3) for name, value in result.metrics.items() if "gain" in name or "accuracy" in name}
    print(f"run {result.id}, {time.process_time() - began:.0f} CPU s", gains, result.warnings, flush=True)
    return table.set_index(["temperature", "title"])[[name for name in COLUMNS if name in table]]


def tiny() -> None:
    table = pd.concat({seed: policies(seed=seed) for seed in range(3)}, names=["seed"])
    print(table.groupby(["temperature", "title"], sort=False).mean().round(3).to_string())
    print(table.xs(1.0, level="temperature").round(3).to_string())


def scales() -> None:
    fixed = {"kl_weights": [0.3], "ablations": False, "support_weights": [], "temperatures": [1.0]}
    table = pd.concat({scale: policies(reward_scale=scale, **fixed) for scale in (0.1, 10)}, names=["scale"])
    print(table.drop(columns="above_line").round(3).to_string())


def real(pairs: str) -> None:
    print(policies(**METHOD.recordings[0].settings, data=pairs).round(3).to_string())


if __name__ == "__main__":
    {"tiny": tiny, "scales": scales, "real": real}[sys.argv[1]](*sys.argv[2:])
