"""One wrapped release against one Markov chain of 10,000 steps, in 15 dimensions.

python -m benchmarks.dp_speed
"""

import time

import numpy as np

from cutaway.engine.lab.progress import SILENT
from cutaway.engine.methods.dp.examples import synthetic
from cutaway.engine.methods.dp.exploration import timings
from cutaway.engine.methods.dp.guarantees import Guarantee
from cutaway.engine.methods.dp.mechanism import Mechanism
from cutaway.engine.methods.dp.spaces import SPACES

ROWS, REPEATS = 100, 20

if __name__ == "__main__":
    for metric, kind in SPACES.items():
        space, random = kind(15 if metric == "hyperbolic" else 5), np.random.default_rng(0)
        mechanism = Mechanism(space, Guarantee(mu=1), 1.5, ROWS, np.zeros(space.dimension))
        points = space.exp(space.origin, synthetic(space, ROWS, random))
        started = time.thread_time()
        for _ in range(REPEATS):
            mean = mechanism.mean(space.log(space.origin, points))
        averaging = (time.thread_time() - started) / REPEATS
        release, chain = timings(mechanism, mean, 10_000, random, SILENT).values()
        print(
            f"{metric}: release {release * 1e6:.0f} µs, chain {chain:.2f} s, {chain / release:,.0f} times; "
            f"with the mean ({averaging * 1e3:.2f} ms), {(chain + averaging) / (release + averaging):,.0f} times"
        )
