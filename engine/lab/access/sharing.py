"""What a run stands on, and letting others open it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from cutaway.engine.context import current_owner
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.core.registry import find_experiment, is_known, is_study
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.store.inputs import share_input
from cutaway.engine.lab.store.labels import change_label, read_label
from cutaway.engine.lab.store.runs import RECORDED, load
from cutaway.engine.paths import disk_errors


def references_in(experiment: str, settings: dict[str, Any], kind: str | None = None) -> Iterator[str]:
    """The settings that point at something, or at one kind of thing. A prompt that reads like one is not among them."""
    names: Iterable[str] = settings
    if is_known(experiment):
        names = [name for name, each in find_experiment(experiment).references().items() if kind in (None, each.kind)]
    for value in map(settings.get, names):
        yield from (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str))


def runs_within(result: Result) -> list[str]:
    """The runs that a sweep or a scorecard is made of."""
    listed = result.details.get("runs") if is_study(result.experiment) else None
    return list(map(str, listed)) if isinstance(listed, list) else []


def lineage(results: Iterable[Result]) -> tuple[list[Result], set[str]]:
    """These runs with those that they used, and the hashes of the saved inputs of all. Recorded runs are left out."""
    runs: dict[str, Result] = {}
    inputs: set[str] = set()
    waiting = list(results)
    while waiting:
        result = waiting.pop(0)
        if result.id in runs or result.folder.parent == RECORDED:
            continue
        runs[result.id] = result
        for run_id in runs_within(result):
            with suppress(CutawayError):
                waiting.append(load(run_id))
        for reference in references_in(result.experiment, result.settings):
            if reference.startswith("input:"):
                inputs.add(reference.removeprefix("input:"))
            elif reference.startswith("run:"):
                with suppress(CutawayError):
                    waiting.append(load(reference.partition("/")[0]))
    return list(runs.values()), inputs


def share(results: Iterable[Result], shared: bool = True) -> None:
    """Let anyone with a link open these runs, and the runs and uploads that they used. Only the caller's change."""
    runs, inputs = lineage(results)
    with disk_errors():
        for result in runs:
            if read_label(result.id).is_owned_by(current_owner()):
                change_label(result.id, shared=shared)
        for digest in inputs:
            share_input(digest, shared)


def is_private(result: Result) -> bool:
    return result.folder.parent != RECORDED and not read_label(result.id).shared
