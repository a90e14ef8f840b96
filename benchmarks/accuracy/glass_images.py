"""GLASS on a real image model: steering and posterior spread over seeds.

python -m benchmarks.accuracy.glass_images [steer] [posterior] [--seeds 6] [--dtype bfloat16] [--model ID]
"""

import argparse

import pandas as pd

from cutaway.engine import run
from cutaway.engine.methods.glass.lab.settings import CIFAR
from cutaway.engine.models.diffusion import load_pipeline
from cutaway.engine.stats import mean_interval

STUDIES = {"steer": ({}, ["reward", "diversity"]), "posterior": ({"inner_steps": 10}, ["spread", "detail"])}


def measure(study, pipeline, seeds):
    settings, measures = STUDIES[study]
    tables = []
    for seed in range(seeds):
        result = run(f"glass.{study}", model=pipeline, seed=seed, keep=False, **settings)
        tables.append(result.tables["comparison"].set_index("sampler")[measures])
        print(f"seed {seed}, {result.metrics['model_calls']} calls")
        print(tables[-1].T.round(3), flush=True)
    every = pd.concat(tables, keys=range(seeds))
    print(every.groupby("sampler").mean().round(3))
    by_seed = every[measures[0]].unstack()
    for other in by_seed.columns.drop("glass"):
        gap = by_seed["glass"] - by_seed[other]
        value, low, high = mean_interval(gap)
        print(f"GLASS minus {other}: {value:+.3f} ({low:+.3f} to {high:+.3f}), above 0 in {(gap > 0).sum()} of {seeds}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--model", default=CIFAR)
    options = parser.parse_args()
    loaded = load_pipeline(options.model, "cpu", options.dtype).pipeline
    for name in options.studies:
        measure(name, loaded, options.seeds)
