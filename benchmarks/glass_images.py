"""GLASS on a real image model: steering and posterior spread over seeds, and the sampler's share of the time.

python -m benchmarks.glass_images [steer] [posterior] [--seeds 6] [--dtype bfloat16] [--model ID]
"""

import argparse
import time

import pandas as pd

from cutaway.engine import run
from cutaway.engine.lab.intervals import mean_interval
from cutaway.engine.methods.glass.settings import CIFAR
from cutaway.engine.models.diffusion import load_pipeline

STUDIES = {"steer": ({}, ["reward", "diversity"]), "posterior": ({"inner_steps": 10}, ["spread", "detail"])}


class NetworkClock:
    """The CPU time spent inside a network."""

    def __init__(self, network):
        self.seconds = 0.0
        network.register_forward_pre_hook(self.start)
        network.register_forward_hook(self.stop)

    def start(self, *_):
        self.started = time.process_time()

    def stop(self, *_):
        self.seconds += time.process_time() - self.started


def measure(study, pipeline, clock, seeds):
    settings, measures = STUDIES[study]
    tables, overheads = [], []
    for seed in range(seeds):
        started, clock.seconds = time.process_time(), 0.0
        result = run(f"glass.{study}", model=pipeline, seed=seed, keep=False, **settings)
        overheads.append((time.process_time() - started) / clock.seconds - 1)
        tables.append(result.tables["comparison"].set_index("sampler")[measures])
        print(f"seed {seed}, {result.metrics['model_calls']} calls, {overheads[-1]:.2%} outside the network")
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
    network_clock = NetworkClock(loaded.unet)
    for name in options.studies:
        measure(name, loaded, network_clock, options.seeds)
