"""Runs an experiment in this process, or hands back the stored run that has the same key."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cutaway.engine.lab import store
from cutaway.engine.lab.admission import admit
from cutaway.engine.lab.catalog import find_experiment, is_study, method_of
from cutaway.engine.lab.errors import CutawayError
from cutaway.engine.lab.experiment import Experiment, HostOnly, Settings, marker
from cutaway.engine.lab.home import disk_errors
from cutaway.engine.lab.intervals import mean_interval
from cutaway.engine.lab.progress import SILENT, Progress
from cutaway.engine.lab.references import WITHHELD, describe, fingerprint, is_storable, to_reference
from cutaway.engine.lab.result import Output, Result
from cutaway.engine.lab.unfinished import working
from cutaway.engine.lab.versions import versions

if TYPE_CHECKING:
    import pandas as pd


def run(
    experiment: str,
    /,
    *,
    fresh: bool = False,
    keep: bool | None = None,
    progress: Progress = SILENT,
    tokenizer: Any = None,
    **settings: Any,
) -> Result:
    """Run an experiment and store its result.

    The same settings on the same inputs give the stored run back; `fresh` makes a new one.
    `keep` says whether the run joins the history (by default all do but probes).
    `tokenizer` goes with a `model` that is already loaded.
    """
    declared = find_experiment(experiment)
    if tokenizer is not None:
        if is_storable(settings.get("model")):
            raise CutawayError("A tokenizer goes with a loaded model. Pass both objects, or only a name.")
        settings["model"] = (settings["model"], tokenizer)
    keep = not declared.probe if keep is None else keep
    with disk_errors():
        parsed = prepare(declared, settings)
        if declared.private:
            return _release(declared, parsed, progress, keep=keep)
        if not fresh and (stored := find_stored(declared, parsed, keep=keep)):
            return stored
        output, key = compute(declared, parsed, progress, fresh=fresh)
        return store.save(output, declared.name, describe(dict(parsed)), key=key, keep=keep)


def compute(
    experiment: Experiment, settings: Settings, progress: Progress, *, fresh: bool
) -> tuple[Output, str | None]:
    """The findings with their provenance, and the key that they are to be stored under."""
    inputs = _fingerprints(experiment, settings)
    started = time.perf_counter()
    with working(lambda: _key(experiment, settings, _fingerprints(experiment, settings)), fresh=fresh):
        output = experiment.code("function")(settings, progress)
        progress.check()
    if None in inputs.values():  # a hub model has a revision once it is downloaded
        later = _fingerprints(experiment, settings)
        inputs = {name: later[name] if known is None else known for name, known in inputs.items()}
    output.provenance = {
        "device": "cpu",
        **output.provenance,
        "inputs": {name: known for name, known in inputs.items() if known},
        "versions": versions(),
        "seconds": round(time.perf_counter() - started, 3),
    }
    return output, _key(experiment, settings, inputs)


def repeat(experiment: str, /, seeds: Iterable[int] = range(5), **settings: Any) -> pd.DataFrame:
    """Run once per seed. Returns a row per metric: `mean`, its 95% interval (`low`, `high`) and `runs`.

    The runs' ids are in the table's `attrs["ids"]`.
    """
    import pandas as pd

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
    key = None if experiment.private else _key(experiment, settings, _fingerprints(experiment, settings))
    return store.find_by_key(key, kept_only=keep) if key else None


def key_by_name(experiment: Experiment, settings: Settings) -> str | None:
    """A key in which a hub model that is not on this machine counts by its name, for runs made on a cluster."""
    inputs = {name: known or "" for name, known in _fingerprints(experiment, settings).items()}
    return _key(experiment, settings, inputs)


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
    """Draw anew each time, and store nothing that depends on the data but the output itself."""
    output = experiment.code("function")(settings, progress)
    output.provenance = {"device": "cpu", "versions": versions()}
    withheld = {name: WITHHELD for name in experiment.references() if getattr(settings, name) is not None}
    return store.save(output, experiment.name, describe(dict(settings) | withheld), keep=keep)


def _fingerprints(experiment: Experiment, settings: Settings) -> dict[str, str | None]:
    return {name: fingerprint(getattr(settings, name), ref) for name, ref in experiment.references().items()}


def _key(experiment: Experiment, settings: Settings, inputs: Mapping[str, str | None]) -> str | None:
    if is_study(experiment.name):
        return None  # it is cheap to put together again, from runs that are each reused
    if None in inputs.values() or not is_storable(dict(settings)):
        return None
    if any(marker(info, HostOnly) and getattr(settings, name) for name, info in type(settings).model_fields.items()):
        return None  # what a server answers is no function of the settings
    parts = [experiment.name, describe(dict(settings)), inputs, _source_hash(method_of(experiment).name)]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@cache
def _source_hash(method: str) -> str:
    engine = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for room in ("lab", "inputs", "models", "training", f"methods/{method}"):
        for file in sorted((engine / room).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()
