"""A sweep on two local workers beside the same on one, from the call to the stored result."""

import time

from benchmarks.harness import Row
from cutaway.engine import sweep

GRID = {"seed": range(4)}


def timed(workers):
    began = time.perf_counter()  # always the wall's: two workers use no less CPU time than one
    result = sweep("minpv.ratio", GRID, steps=1000, workers=workers, fresh=True)
    metrics = [name for name in result.details["metrics"] if "seconds" not in name]
    return time.perf_counter() - began, result.tables["points"][metrics]


def rows():
    (two, together), (one, alone) = timed(2), timed(1)
    is_same = together.equals(alone)
    yield Row(
        "A sweep on two workers runs ≥ 1.6 × as fast, with the same metrics (4 MinPV fits, start-up included)",
        "One worker",
        f"{one / two:.2f} × ({two:.0f} s against {one:.0f} s); the metrics {'are equal' if is_same else 'differ'}",
        one >= 1.6 * two and is_same,
    )
