"""SLHF's figures: `tables`, `tiny`, or `real PAIRS.csv`."""

import sys
import time

import numpy as np
import pandas as pd

from cutaway.engine import run
from cutaway.engine.methods.slhf import bradley_terry, learn_table, nash, stackelberg
from cutaway.engine.methods.slhf.lab.settings import METHOD


def random_table(size: int, seed: int) -> np.ndarray:
    upper = np.triu(np.random.default_rng(seed).uniform(-0.5, 0.5, (size, size)), 1)
    return 0.5 + upper - upper.T


def tables() -> None:
    for size in (3, 10, 30, 100):
        worst = np.max([learn_table(random_table(size, s), 0.05, 0.05, seed=s)[-1] for s in range(10, 20)], axis=0)
        print(f"{size} actions, worst of 10 tables: Leader {worst[0]:.1g}, Follower {worst[1]:.1g}")
    beats, began = random_table(200, 0), time.process_time()
    stackelberg(beats), bradley_terry(beats), nash(beats)
    print(f"The three solutions of 200 actions: {time.process_time() - began:.2f} CPU s")


def tiny() -> None:
    metrics = {}
    for seed in range(3):
        began = time.process_time()
        metrics[seed] = run("slhf.train", seed=seed, baselines=False, fresh=True).metrics | {
            "cpu_seconds": time.process_time() - began
        }
    print(pd.DataFrame(metrics).round(3).to_string())


def real(pairs: str) -> None:
    began = time.process_time()
    result = run("slhf.train", **METHOD.recordings[0].settings, data=pairs, fresh=True)
    print(result.tables["contests"].round(3).to_string(), result.tables["examples"].to_string(), sep="\n")
    print(result.metrics, result.warnings, f"{time.process_time() - began:.0f} CPU s", sep="\n")


if __name__ == "__main__":
    {"tables": tables, "tiny": tiny, "real": real}[sys.argv[1]](*sys.argv[2:])
