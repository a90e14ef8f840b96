"""What a run stands on, and letting others open it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from cutaway.engine.lab.catalog import experiments
from cutaway.engine.lab.errors import CutawayError
from cutaway.engine.lab.home import disk_errors
from cutaway.engine.lab.labels import change_label, read_label
from cutaway.engine.lab.owners import current_owner
from cutaway.engine.lab.result import Result
from cutaway.engine.lab.store import RECORDED, load
from cutaway.engine.lab.uploads import share_input


def references_in(experiment: str, settings: dict[str, Any]) -> Iterator[str]:
    """The settings that point at something. A prompt that reads like one is not among them."""
    declared = experiments().get(experiment)
    for name in declared.references() if declared else settings:
        value = settings.get(name)
        yield from (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str))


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
