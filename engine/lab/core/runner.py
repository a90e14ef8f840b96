"""Runs an experiment in this process, or hands back the stored run that has the same key."""

from __future__ import annotations

import json
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

from cutaway.engine.context import current_owner, inside_run, reading_with
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.access.limits import admit
from cutaway.engine.lab.core.experiment import Experiment
from cutaway.engine.lab.core.keys import fingerprints, key_of, versions
from cutaway.engine.lab.core.references import describe, is_storable, to_reference
from cutaway.engine.lab.core.registry import experiment_of, find_experiment
from cutaway.engine.lab.core.result import Output, Result
from cutaway.engine.lab.core.settings import Learns, Settings, TableSettings, options_for_reading
from cutaway.engine.lab.export.notebook import progress_shown
from cutaway.engine.lab.store import runs as store
from cutaway.engine.lab.store.cleanup import renew
from cutaway.engine.lab.store.dependencies import direct_uses
from cutaway.engine.lab.store.leases import leasing
from cutaway.engine.paths import disk_errors, home
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.references import WITHHELD

if TYPE_CHECKING:
    import pandas as pd


A = TypeVar("A")
_RELEASE_BYTES = 2**19  # more than the largest release takes


@overload
def run(
    experiment: Learns[A],
    /,
    *,
    fresh: bool = ...,
    keep: bool | None = ...,
    progress: Progress = ...,
    tokenizer: Any = ...,
) -> Result[A]: ...
@overload
def run(
    experiment: Settings,
    /,
    *,
    fresh: bool = ...,
    keep: bool | None = ...,
    progress: Progress = ...,
    tokenizer: Any = ...,
) -> Result[Path]: ...
@overload
def run(
    experiment: str,
    /,
    *,
    fresh: bool = ...,
    keep: bool | None = ...,
    progress: Progress = ...,
    tokenizer: Any = ...,
    **settings: Any,
) -> Result[Any]: ...
def run(
    experiment: Any,
    /,
    *,
    fresh: bool = False,
    keep: bool | None = None,
    progress: Progress = SILENT,
    tokenizer: Any = None,
    **settings: Any,
) -> Result:
    """Run an experiment, given as its name with keyword settings or as a settings object, and store its result.

    The same settings on the same inputs give the stored run back; `fresh` makes a new one.
    `keep` says whether the run joins the history (by default all do but those of temporary experiments, such as maps).
    `tokenizer` goes with a `model` that is already loaded.
    """
    if isinstance(experiment, Settings):
        declared = experiment_of(type(experiment))
        settings = {name: getattr(experiment, name) for name in experiment.model_fields_set} | settings
    else:
        declared = find_experiment(experiment)
    if tokenizer is not None:
        if is_storable(settings.get("model")):
            raise CutawayError("A tokenizer goes with a loaded model. Pass both objects, or only a name.")
        settings["model"] = (settings["model"], tokenizer)
    keep = not declared.temporary if keep is None else keep
    with disk_errors():
        parsed = prepare(declared, settings)
        if not fresh and (stored := find_stored(declared, parsed, keep=keep)):
            return stored
        described = describe(dict(parsed))
        with leasing(direct_uses(declared.name, described, {})), progress_shown(progress) as shown:
            if declared.private:
                return _release(declared, parsed, shown, keep=keep)
            output, key = compute(declared, parsed, shown, fresh=fresh)
            result = store.save(output, declared.name, described, key=key, keep=keep)
            renew(result.id)
            return result


def compute(
    experiment: Experiment, settings: Settings, progress: Progress, *, fresh: bool
) -> tuple[Output, str | None]:
    """The findings with their provenance, and the key that they are to be stored under."""
    inputs = fingerprints(experiment, settings)
    started, summaries = time.perf_counter(), list[Callable[[], dict[str, Any]]]()
    options = replace(options_for_reading(dict(settings)), report=summaries.append)
    with _working(lambda: key_of(experiment, settings), fresh=fresh), reading_with(options):
        output = experiment.code("function")(settings, progress)
        progress.check()
    # A file that was read twice, as one layout and then as another, counts as it was last read.
    if read := {(about["source"], about["file"]): about for about in (summary() for summary in summaries)}:
        output.details["inputs"] = list(read.values())
    if None in inputs.values():  # a hub model has a revision once it is downloaded
        later = fingerprints(experiment, settings)
        inputs = {name: later[name] if known is None else known for name, known in inputs.items()}
    output.provenance = {
        "device": "cpu",
        **output.provenance,
        "inputs": {name: known for name, known in inputs.items() if known},
        "versions": versions(),
        "seconds": round(time.perf_counter() - started, 3),
    }
    return output, key_of(experiment, settings, inputs) if output.reusable else None


def repeat(experiment: str, /, seeds: Iterable[int] = range(5), **settings: Any) -> pd.DataFrame:
    """Run once per seed. Returns a row per metric: `mean`, its 95% interval (`low`, `high`) and `runs`.

    The runs' ids are in the table's `attrs["ids"]`.
    """
    import pandas as pd

    from cutaway.engine.stats import mean_interval

    if "seed" in settings:
        raise CutawayError("repeat sets the seed itself. Pass seeds=[…] in place of seed.")
    results = [run(experiment, seed=seed, **settings) for seed in dict.fromkeys(seeds)]
    if not results:
        raise CutawayError("There are no seeds to repeat over. Pass some, such as seeds=range(5).")
    values = pd.DataFrame([result.metrics for result in results])
    rows = {name: (*mean_interval(column.dropna()), column.count()) for name, column in values.items()}
    summary = pd.DataFrame.from_dict(rows, orient="index", columns=["mean", "low", "high", "runs"])
    summary.attrs["ids"] = [result.id for result in results]
    return summary.rename_axis("metric")


def find_stored(experiment: Experiment, settings: Settings, *, keep: bool) -> Result | None:
    """The run that `run` would hand back for these settings, if there is one."""
    key = None if experiment.private else key_of(experiment, settings)
    return store.find_by_key(key, kept_only=keep) if key else None


def prepare(experiment: Experiment, values: Mapping[str, Any]) -> Settings:
    """Validated settings, in which data from memory has become a saved input, unless it is private."""
    kinds = experiment.references()
    if experiment.private:
        kinds.pop("data", None)
    named = {name: to_reference(values[name], kind) for name, kind in kinds.items() if name in values}
    settings = experiment.parse({**values, **named})
    admit(experiment, settings)
    return settings


def _release(experiment: Experiment, settings: Settings, progress: Progress, *, keep: bool) -> Result:
    """Draw anew each time, and store nothing that depends on the data but the output itself.

    A draw spends privacy, so its room on the disk is taken first. If it still cannot be stored, the error holds it.
    """
    with store.staging() as room, reading_with(options_for_reading(dict(settings))):
        (room / "reserved").write_bytes(bytes(_RELEASE_BYTES))
        output = experiment.code("function")(settings, progress)
    output.provenance = {"device": "cpu", "versions": versions()}
    withheld = {name: WITHHELD for name in experiment.references() if getattr(settings, name) is not None}
    public = {name: value for name, value in settings if name not in TableSettings.model_fields}  # they name columns
    try:
        return store.save(output, experiment.name, describe(public | withheld), keep=keep)
    except OSError as error:
        if not output.arrays:
            raise
        values = json.dumps({name: array.tolist() for name, array in output.arrays.items()})
        raise CutawayError(
            f"The release was made and its budget is spent, but it could not be stored ({error.strerror}). "
            f"{' '.join([*output.warnings, 'Copy it from here:'])} {values}"
        ) from error


@contextmanager
def _working(find_key: Callable[[], str | None], *, fresh: bool) -> Iterator[None]:
    """Give the run a folder for checkpoints, which the same run finds again after a cancel or a crash.

    The key is asked for at first use, since a hub model has none until it is downloaded.
    """
    found: list[Path] = []

    @cache
    def folder() -> Path | None:
        if key := find_key():
            found.append(home() / "work" / (current_owner() or "host") / key)
            if fresh:
                shutil.rmtree(found[0], ignore_errors=True)
        return found[0] if found else None

    with inside_run(folder):
        yield
    for finished in found:
        shutil.rmtree(finished, ignore_errors=True)
