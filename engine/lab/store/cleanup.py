"""Frees the disk: the trash, what has expired, and inputs that no run uses. Nothing else here removes a run."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from cutaway.engine.context import HOST, current_owner
from cutaway.engine.lab.access.sharing import references_in
from cutaway.engine.lab.store.history import Entry, bytes_used, find_runs
from cutaway.engine.lab.store.index import all_runs
from cutaway.engine.lab.store.inputs import input_bytes, labels_on
from cutaway.engine.lab.store.labels import label_path, parse_label
from cutaway.engine.lab.store.runs import TEMPORARY
from cutaway.engine.paths import folder_bytes, home, home_folder, new_id

_DAY = 24 * 3600
_CACHE_DAYS = 30


def disk_use() -> dict[str, int]:
    """Bytes, by what holds them. A visitor is told of their own alone."""
    trashed = sum(each.run.size for each in find_runs(shelf="trash"))
    use = {"runs": bytes_used() - trashed, "trash": trashed, "inputs": input_bytes()}
    if current_owner() == HOST:
        use["cache"] = folder_bytes(home() / "cache") + folder_bytes(home() / "staging")
        use["unfinished training"] = folder_bytes(home() / "work")
    return use


def empty_trash() -> tuple[list[str], list[str]]:
    """Remove the caller's trash for good. Returns the ids removed, and those kept because another run uses them."""
    trashed = [each.run.id for each in find_runs(shelf="trash")]
    entries = {run.id: Entry(run, label) for run, label in all_runs()}
    needed, waiting = set(), [name for name in entries.keys() - trashed if not entries[name].label.expired]
    while waiting:
        for name in _used(entries[waiting.pop()], "run:"):
            if name in entries and name not in needed:
                needed.add(name)
                waiting.append(name)
    removed = [name for name in trashed if name not in needed]
    for name in removed:
        _remove_run(name)
    return removed, [name for name in trashed if name in needed]


def remove_expired() -> None:
    """Visitors' runs and uploads whose time is up."""
    for path in (home() / "labels").glob("*.json"):
        if parse_label(path).expired:
            _remove_run(path.stem)
    used = _inputs_in_use()
    for folder in (home() / "labels" / "inputs").glob("*"):
        labels = dict(labels_on(folder.name))
        if labels and all(label.expired for label in labels.values()) and folder.name not in used:
            _remove_input(folder.name)
    for folder in (home() / "work").glob("u*"):
        _remove_older(folder, _DAY)


def tidy() -> None:
    """Also drop old temporary runs and checkpoints, abandoned writes, and inputs that no run has used for a day."""
    remove_expired()
    _remove_older(home() / TEMPORARY, _CACHE_DAYS * _DAY)
    _remove_older(home() / "work" / "host", _CACHE_DAYS * _DAY)
    _remove_older(home() / "staging", _DAY)
    if any(run.problem for run, _ in all_runs()):  # a run that cannot be read may use any input
        return
    used = _inputs_in_use()
    for folder in (home() / "inputs").glob("*"):
        touched = [folder, *(path for path, _ in labels_on(folder.name))]
        if folder.name not in used and all(_age(path) > _DAY for path in touched):
            _remove_input(folder.name)


def _inputs_in_use() -> set[str]:
    return {digest for run, label in all_runs() for digest in _used(Entry(run, label), "input:")}


def _used(entry: Entry, prefix: str) -> list[str]:
    if f'"{prefix}' not in entry.run.settings:
        return []
    references = references_in(entry.run.experiment, entry.settings)
    return [each.removeprefix(prefix).partition("/")[0] for each in references if each.startswith(prefix)]


def _remove_run(run_id: str) -> None:
    for area in (home() / "runs", home() / TEMPORARY):
        _remove(area / run_id)
    label_path(run_id).unlink(missing_ok=True)


def _remove_input(digest: str) -> None:
    _remove(home() / "inputs" / digest)
    _remove(home() / "labels" / "inputs" / digest)


def _remove_older(folder: Path, seconds: float) -> None:
    for path in list(folder.glob("*")):
        if _age(path) > seconds:
            _remove(path)


def _remove(folder: Path) -> None:
    """Renamed first, so that a crash cannot leave half of it in view."""
    with suppress(FileNotFoundError):
        shutil.rmtree(folder.rename(home_folder("staging") / new_id()), ignore_errors=True)


def _age(path: Path) -> float:
    try:
        return time.time() - path.stat().st_mtime
    except OSError:
        return 0.0
