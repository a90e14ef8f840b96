"""Letting others open a run, with the runs and uploads that it stands on."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from cutaway.engine.context import current_owner
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.store.dependencies import direct_uses, named, points_of, reached
from cutaway.engine.lab.store.index import Stored, owned_runs, stored_runs, uses_within
from cutaway.engine.lab.store.labels import change_label, input_label_path, input_labels, read_label, write_label_at
from cutaway.engine.lab.store.runs import RECORDED, keep_in_history, load
from cutaway.engine.paths import disk_errors


def runs_within(result: Result) -> list[str]:
    """The runs that a sweep or a scorecard is made of."""
    return points_of(result.experiment, result.details)


def lineage(results: Iterable[Result]) -> tuple[list[Result], set[str]]:
    """These runs with those that they used and the caller can open, and the hashes of the saved inputs of all.

    Recorded runs are left out.
    """
    given, runs = {f"run:{result.id}": result for result in results}, list[Result]()

    def uses(reference: str) -> list[str]:
        if reference.startswith("run:"):
            with suppress(CutawayError):
                if (result := given.get(reference) or load(reference)).folder.parent != RECORDED:
                    runs.append(result)
                    return direct_uses(result.experiment, result.settings, result.details)
        return []

    return runs, set(named(reached(given, uses), "input"))


def share(run_ids: Iterable[str]) -> list[str]:
    """Let anyone with a link open these runs and what they stand on, as far as it is the caller's.

    Returns those that were not shared in their own right before, for `undo_share`.
    """
    own = {name: each for name, each in owned_runs(current_owner()).items() if each[1].trashed is None}
    asked, new = [name for name in run_ids if name in own], []
    with disk_errors():
        for name in _with_bases(asked, own):
            if not (label := own[name][1]).shared or (name in asked and label.inherited):
                keep_in_history(name)  # where its owner can find it, to stop sharing it
                change_label(name, shared=True, inherited=name not in asked)
                new += [name] * (name in asked)
        settle_inputs({own[name][1].owner for name in asked})
    return new


def undo_share(run_ids: Collection[str]) -> None:
    """Take back what `share` did. A run that another shared run stands on stays open."""
    with disk_errors():
        _withdraw(run_ids, closed=())


def stop_sharing(run_ids: Collection[str]) -> None:
    """Close these runs, and what only they kept open."""
    with disk_errors():
        _withdraw(run_ids, closed=run_ids)


def settle_inputs(owners: Collection[str]) -> None:
    """An upload is open to others exactly while a shared run of its owner uses it."""
    runs = stored_runs().values()
    for owner in owners:
        shared = (run for run, label in runs if label.owner == owner and label.shared and label.trashed is None)
        used = {reference for run in shared for reference in run.uses}
        for digest, label in input_labels(owner).items():
            if label.shared != (f"input:{digest}" in used):
                write_label_at(input_label_path(digest, owner), label.model_copy(update={"shared": not label.shared}))


def is_private(result: Result) -> bool:
    return result.folder.parent != RECORDED and not read_label(result.id).shared


def _with_bases(run_ids: Iterable[str], among: Stored) -> list[str]:
    """These runs and those that they stand on, passing through none but the given runs."""
    references = reached((f"run:{name}" for name in run_ids), uses_within(among))
    return [name for name in named(references, "run") if name in among]


def _withdraw(run_ids: Collection[str], closed: Collection[str]) -> None:
    shared = {name: each for name, each in owned_runs(current_owner()).items() if each[1].shared}
    ended = [name for name in run_ids if name in shared]
    below = set(_with_bases(ended, shared))
    live = {name: each for name, each in shared.items() if each[1].trashed is None and name not in closed}
    # Format 1 does not say why a run is shared, so there `inherited` is None and it goes with what stands on it.
    roots = [n for n, (_, label) in live.items() if n not in ended and (n not in below or label.inherited is False)]
    still = set(_with_bases(roots, live))
    for name in below:
        if name not in still or name in ended:
            change_label(name, shared=name in still, inherited=name in still or None)
    settle_inputs({shared[name][1].owner for name in ended})
