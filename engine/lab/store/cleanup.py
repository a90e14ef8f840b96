"""The trash, and all that frees the disk. Nothing else removes a run, and nothing here removes what a kept run uses."""

import errno
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Lock

from cutaway.engine.context import HOST, current_owner
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.access.sharing import settle_inputs, stop_sharing
from cutaway.engine.lab.store.dependencies import named, reached
from cutaway.engine.lab.store.history import require_own
from cutaway.engine.lab.store.index import all_runs, owned_runs, stored_runs, uses_within
from cutaway.engine.lab.store.inputs import PRIVATE_LABEL, save_input
from cutaway.engine.lab.store.labels import (
    change_label,
    input_label_path,
    input_labels,
    label_path,
    labels_on,
    parse_label,
    read_label,
    trash_mark,
    write_label_at,
)
from cutaway.engine.lab.store.leases import leased, leasing
from cutaway.engine.lab.store.records import TEMPORARY
from cutaway.engine.paths import disk_errors, home, home_folder, new_id

_DAY = 24 * 3600
_CACHE_DAYS = 30
_private_lock = Lock()  # between saving a private input and taking its lease


def trash(run_ids: Iterable[str]) -> None:
    """It ends their sharing too, and works on a full disk."""
    names = require_own(run_ids)
    with disk_errors():
        for name in names:
            try:
                change_label(name, trashed=time.time())
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                trash_mark(name).touch()
    with suppress(CutawayError):  # the disk is full: nobody else opens a trashed run, and `empty_trash` does the rest
        stop_sharing(names)


def restore(run_ids: Iterable[str]) -> None:
    names = [name for name in require_own(run_ids) if read_label(name).trashed is not None]
    stop_sharing(names)
    with disk_errors():
        for name in names:
            change_label(name, trashed=None)


def empty_trash() -> tuple[list[str], list[str]]:
    """Remove the caller's trash for good, with their temporary runs and uploads that no kept run uses.

    Returns the ids of the trashed runs that were removed, and of those kept because another run uses them.
    """
    owner = current_owner()
    trashed = [run.id for run, label in all_runs() if label.trashed is not None and label.is_owned_by(owner)]
    temporary = [run.id for run, label in all_runs(temporary=True) if label.owner == owner]
    owners = {owner, *(read_label(name).owner for name in trashed)}
    needed = _needed(without={*trashed, *temporary})
    with disk_errors():
        for name in (*trashed, *temporary):
            if f"run:{name}" not in needed:
                _remove_run(name)
        if owner != HOST and f"work:{owner}" not in needed:
            _remove(home() / "work" / owner)
        _release_inputs(owner)
        _tidy()
        with suppress(CutawayError, OSError):  # the disk is still full
            stop_sharing(trashed)
            settle_inputs(owners)
    return [name for name in trashed if f"run:{name}" not in needed], [n for n in trashed if f"run:{n}" in needed]


def remove_expired() -> None:
    """Visitors' runs and uploads whose time is up."""
    needed = _needed(without=())
    for path in (home() / "labels").glob("*.json"):
        if parse_label(path).expired and f"run:{path.stem}" not in needed:
            _remove_run(path.stem)
    with _private_lock:
        _end_private_claims()
        _remove_unused_inputs()
    for folder in (home() / "work").glob("u*"):
        _remove_older(folder, _DAY)


@contextmanager
def private_inputs() -> Iterator[Callable[[str, bytes], str]]:
    """Gives a `save_input` whose files are removed on leaving, unless a job, a run or an ordinary upload has them."""

    def save(name: str, content: bytes) -> str:
        with _private_lock, disk_errors():
            reference = save_input(name, content, private=True)
            leases.enter_context(leasing([reference]))
        return reference

    try:
        with ExitStack() as leases:
            yield save
    finally:
        with _private_lock:
            if _end_private_claims():
                _remove_unused_inputs()


def renew(run_id: str) -> None:
    """What a visitor's new run stands on lasts as long as the run does, if it is theirs."""
    if (new := read_label(run_id)).expires:
        own = owned_runs(new.owner)
        used = reached([f"run:{run_id}"], uses_within(own))[1:]
        for name in own.keys() & named(used, "run"):
            change_label(name, expires=new.expires)
        for digest in named(used, "input"):
            if (path := input_label_path(digest, new.owner)).exists():
                write_label_at(path, parse_label(path).model_copy(update={"expires": new.expires}))


def _needed(without: Collection[str]) -> set[str]:
    """All that unfinished jobs and the runs that stay stand on. Another owner's trash stays, since it may come back."""
    runs = stored_runs()
    staying = [f"run:{name}" for name, (_, label) in runs.items() if name not in without and not label.expired]
    return set(reached([*staying, *leased()], uses_within(runs)))


def _release_inputs(owner: str) -> None:
    """End the owner's claim on each upload that no run of theirs uses."""
    own = [run for run, label in stored_runs().values() if label.owner == owner]
    if all(run.experiment for run in own):  # a run that cannot be read may use any
        used = leased().union(*(run.uses for run in own))
        for digest in input_labels(owner):
            if f"input:{digest}" not in used:
                input_label_path(digest, owner).unlink(missing_ok=True)


def _end_private_claims() -> bool:
    """Whether there were any that no lease covers."""
    claims = list((home() / "labels" / "inputs").glob(f"*/*{PRIVATE_LABEL}"))
    in_use = leased() if claims else set()
    ended = [path for path in claims if f"input:{path.parent.name}" not in in_use]
    for path in ended:
        path.unlink(missing_ok=True)
    return bool(ended)


def _remove_unused_inputs() -> None:
    used = leased().union(*(run.uses for run, _ in stored_runs().values()))
    for folder in (home() / "inputs").glob("*"):
        if f"input:{folder.name}" not in used and all(label.expired for _, label in labels_on(folder.name)):
            _remove(folder)
            _remove(home() / "labels" / "inputs" / folder.name)


def _tidy() -> None:
    remove_expired()
    _remove_older(home() / "work" / "host", _CACHE_DAYS * _DAY)
    for abandoned in ("staging", "cache/jobs"):
        _remove_older(home() / abandoned, _DAY)


def _remove_run(run_id: str) -> None:
    for area in (home() / "runs", home() / TEMPORARY):
        _remove(area / run_id)
    for path in (label_path(run_id), trash_mark(run_id)):
        path.unlink(missing_ok=True)


def _remove_older(folder: Path, seconds: float) -> None:
    for path in list(folder.glob("*/")):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > seconds:
                _remove(path)


def _remove(folder: Path) -> None:
    """Renamed first, so that a crash cannot leave half of it in view."""
    with suppress(OSError):  # it has gone, or the disk is too full even for that
        folder = folder.rename(home_folder("staging") / new_id())
    shutil.rmtree(folder, ignore_errors=True)
