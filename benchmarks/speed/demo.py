"""The targets of `demo_load`, which also prints its other figures."""

import numpy as np

from benchmarks import demo_load
from benchmarks.harness import Row


def rows():
    found = demo_load.main()
    alone = np.percentile(found["times"].pop("alone, on an idle lab"), 95, axis=0)[1]
    for crowd, times in found["times"].items():
        slow = np.percentile(times, 95, axis=0)[1]
        target = f"During a long job, a stored run opens in ≤ 2 s at the 95th percentile: {crowd}"
        yield Row(target, "one visitor on an idle lab", f"{slow:.2f} s, {slow / alone:.1f} ×", bool(slow <= 2))
    copies = [lane.count("SmolLM2") for lane in found["lanes"]]
    measured = f"{len(found['errors'])} errors; {' and '.join(map(str, copies))} copies"
    yield Row(
        "Nobody meets an error, and a lane holds one copy of a model",
        "",
        measured,
        not found["errors"] and copies == [1, 1],
    )
