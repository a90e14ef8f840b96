"""The two studies as Python calls."""

from collections.abc import Iterable, Mapping, Sized
from itertools import islice
from typing import Any

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.core.experiment import Experiment
from cutaway.engine.lab.core.references import to_reference
from cutaway.engine.lab.core.registry import find_experiment, find_method
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.core.runner import run
from cutaway.engine.lab.studies.grid import count_points, find_sweepable
from cutaway.engine.lab.studies.settings import MOST_POINTS
from cutaway.engine.paths import disk_errors
from cutaway.engine.progress import SILENT, Progress


def sweep(
    experiment: str,
    /,
    grid: Mapping[str, Iterable[Any]],
    *,
    workers: int | None = None,
    threads: int = 1,
    scheduler: str | None = None,
    fresh: bool = False,
    progress: Progress = SILENT,
    **settings: Any,
) -> Result:
    """Run an experiment at every point of a grid, such as `{"steps": [4, 8], "seed": range(5)}`.

    The result has the tables `points` and `summary`. A point that fails is reported, and the rest are kept.
    """
    declared = find_sweepable(experiment)
    if not isinstance(grid, Mapping):
        raise CutawayError('A grid is a dictionary of lists, such as {"seed": [0, 1, 2]}.')
    listed = {name: _listed(values) for name, values in grid.items()}
    count_points(declared, listed, settings)
    with disk_errors():
        axes = {name: [_named(declared, name, value) for value in values] for name, values in listed.items()}
        fixed = {name: _named(declared, name, value) for name, value in settings.items()}
    plan: dict[str, Any] = {"workers": workers, "threads": threads, "scheduler": scheduler, "again": fresh}
    return run("sweep", progress=progress, experiment=experiment, grid=axes, fixed=fixed, **plan)


def scorecard(
    methods: str | Iterable[str] = (),
    *,
    model: Any = None,
    data: Any = None,
    seeds: int | None = None,
    changes: Mapping[str, Mapping[str, Any]] | None = None,
    workers: int | None = None,
    threads: int = 1,
    scheduler: str | None = None,
    fresh: bool = False,
    progress: Progress = SILENT,
) -> Result:
    """Test the claims of these methods, or of all. The result's table `claims` has a row for each.

    `data` is a folder, and `changes` holds other settings by method: `{"rav": {"clusters": 5}}`.
    """
    changed = {}
    with disk_errors():
        for method, settings in (changes or {}).items():
            declared = find_experiment(find_method(method).claim.experiment)
            changed[method] = {name: _named(declared, name, value) for name, value in settings.items()}
    plan: dict[str, Any] = {"workers": workers, "threads": threads, "scheduler": scheduler, "again": fresh}
    plan |= {"methods": [methods] if isinstance(methods, str) else list(methods), "seeds": seeds, "changes": changed}
    return run("scorecard", progress=progress, model=model, data=None if data is None else str(data), **plan)


def _listed(values: Any) -> Any:
    """A range stays one, so that a huge grid is counted and never built."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    return values if isinstance(values, Sized) else list(islice(values, MOST_POINTS + 1))


def _named(experiment: Experiment, name: str, value: Any) -> Any:
    if reference := experiment.references().get(name):
        return to_reference(value, reference)
    return value.tolist() if hasattr(value, "tolist") else value
