"""One wrapped release against one Markov chain of 10,000 steps, for 100 rows in 15 dimensions."""

import time

import numpy as np

from benchmarks.harness import Row
from cutaway.engine.methods.dp import SPACES, Guarantee, Mechanism
from cutaway.engine.methods.dp.lab.data import synthetic
from cutaway.engine.methods.dp.lab.experiments import timings
from cutaway.engine.progress import SILENT

ROWS, REPEATS = 100, 20


def rows():
    for metric, kind in SPACES.items():
        space, random = kind(15 if metric == "hyperbolic" else 5), np.random.default_rng(0)
        mechanism = Mechanism(space, Guarantee(mu=1), 1.5, ROWS, np.zeros(space.dimension))
        points = space.exp(space.origin, synthetic(space, ROWS, random))
        started = time.thread_time()  # the clock of `timings`
        for _ in range(REPEATS):
            mean = mechanism.mean(space.log(space.origin, points))
        averaging = (time.thread_time() - started) / REPEATS
        release, chain = timings(mechanism, mean, 10_000, random, SILENT).values()
        yield Row(
            f"A release ({metric}), given the mean, is ≥ 100 × as fast",
            "a Metropolis chain of 10,000 steps",
            f"{chain / release:,.0f} × ({release * 1e6:.0f} µs); "
            f"{(chain + averaging) / (release + averaging):,.0f} × with the mean's time on both sides",
            chain >= 100 * release,
        )
