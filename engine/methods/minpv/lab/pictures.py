"""What a run keeps so that its page can draw the paths and the bridge with no network."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.lab import Output
from cutaway.engine.methods.minpv.lab.reading import Task
from cutaway.engine.methods.minpv.lab.routes import Routes

_POINTS = 1200
_FIT_FRAMES = 16


def paths_output(task: Task, routes: Routes, seed: int) -> Output:
    variances, random = routes.variances(), np.random.default_rng([seed, 5])
    x0, x1 = task.problem.scaling(task.problem.x0), task.problem.scaling(task.problem.x1)
    axes = _most_different(x0, x1)
    ends = [np.pad(x[random.integers(len(x), size=_POINTS)][:, axes], ((0, 0), (0, 2 - len(axes)))) for x in (x0, x1)]
    steps = np.unique(np.geomspace(1, len(routes.history), _FIT_FRAMES).round().astype(int) - 1)
    details: dict[str, Any] = {"bridge": asdict(routes.bridge), "constraint": routes.history[-1].constraint}
    return Output(
        metrics={f"variance_{name}": value for name, value in variances.items()},
        tables={"paths": pd.DataFrame(variances.items(), columns=["path", "variance"])},
        arrays={
            "bridge_draws": np.stack([*ends, random.normal(size=(_POINTS, 2))]).astype(np.float32),
            "fit_steps": steps,
            "fit_parameters": np.stack([routes.history[step].parameters for step in steps]),
        },
        details=details | {"columns": task.columns, "axes": [task.columns[axis] for axis in axes]},
        warnings=list(task.notes),
    )


def _most_different(x0: np.ndarray, x1: np.ndarray) -> list[int]:
    """The two columns in which the sets' means and covariances differ most."""
    if x0.shape[1] <= 2:
        return list(range(x0.shape[1]))
    gaps = np.square(np.cov(x1.T) - np.cov(x0.T))
    alone = np.square(x1.mean(0) - x0.mean(0)) + gaps.diagonal() / 2
    together = np.triu(alone + alone[:, None] + gaps, 1)
    return [int(axis) for axis in np.unravel_index(together.argmax(), together.shape)]
