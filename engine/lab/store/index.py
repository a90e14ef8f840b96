"""A summary of every stored run, so that listing them opens only those that are new or changed."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from pydantic_core import from_json, to_json

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.store.dependencies import direct_uses, points_of
from cutaway.engine.lab.store.labels import UNLABELLED, Label, in_trash, parse_label
from cutaway.engine.lab.store.records import TEMPORARY, damage, read_record
from cutaway.engine.paths import folder_bytes, home, home_folder, write_atomically

_FILE = "index-1.json"  # one with other fields than Summary's is written anew
_CHANGES_WORTH_SAVING = 50


class Summary(NamedTuple):
    """Settings and metrics stay JSON text, which is a tenth of the time to load and is what SQL takes."""

    id: str
    stamp: str
    experiment: str
    created: str
    settings: str
    metrics: str
    tables: list[str]
    model: str
    seconds: float | None
    size: int
    key: str | None
    problem: str  # why the run cannot be opened, if it cannot
    uses: list[str]  # as `direct_uses` names them
    made: list[str]  # the runs that a study made


Stored = dict[str, tuple[Summary, Label]]


class _Index:
    def __init__(self, folder: Path, area: str) -> None:
        self.folder, self._runs = folder, f"{folder}/{area}/"
        self._file = folder / "cache" / _FILE if area == "runs" else None
        self.summaries: dict[str, Summary] = {}
        self._labels: dict[str, tuple[str, Label]] = {}
        self._unsaved, self._is_stale = 0, False
        if self._file:
            try:
                self.summaries = {row[0]: Summary(*row) for row in from_json(self._file.read_bytes())}
            except (OSError, ValueError, TypeError):
                self._is_stale = True

    def refresh(self) -> list[tuple[Summary, Label]]:
        known, self.summaries = self.summaries, {}
        for name in _names(self._runs):
            stamp = _stamp(f"{self._runs}{name}/run.json")
            if name in known and known[name].stamp == stamp:
                self.summaries[name] = known[name]
            elif os.path.isdir(self._runs + name):  # noqa: PTH112
                self.summaries[name] = summarise(Path(self._runs + name), stamp)
                self._unsaved += 1
        self._is_stale |= not known.keys() <= self.summaries.keys()
        self._save()
        labels = self._read_labels()
        return [(run, labels.get(name, UNLABELLED)) for name, run in self.summaries.items()]

    def _read_labels(self) -> dict[str, Label]:
        folder, earlier, self._labels = f"{self.folder}/labels/", self._labels, {}
        files = _names(folder)
        for file in files:
            if (name := file.removesuffix(".json")) in self.summaries:
                stamp = _stamp(folder + file)
                is_same = name in earlier and earlier[name][0] == stamp
                self._labels[name] = earlier[name] if is_same else (stamp, parse_label(Path(folder + file)))
        labels = {name: label for name, (_, label) in self._labels.items()}
        marked = [file.removesuffix(".trashed") for file in files if file.endswith(".trashed")]
        return labels | {name: in_trash(labels.get(name, UNLABELLED)) for name in marked}

    def _save(self) -> None:
        if self._file:
            with suppress(OSError):  # on a full disk the history must still open
                if self._is_stale:  # it holds the settings, and so the prompts, of runs that were removed
                    self._file.unlink(missing_ok=True)
                    self._unsaved, self._is_stale = len(self.summaries), False
                if self._unsaved >= _CHANGES_WORTH_SAVING:
                    home_folder("cache")
                    write_atomically(self._file, to_json(list(self.summaries.values())))
                    self._unsaved = 0


_indexes: dict[str, _Index] = {}
_lock = Lock()


def all_runs(*, temporary: bool = False) -> list[tuple[Summary, Label]]:
    """Every owner's runs in the history, the trashed and the damaged among them, or else every temporary run."""
    area = TEMPORARY if temporary else "runs"
    with _lock:
        if area not in _indexes or _indexes[area].folder != home():
            _indexes[area] = _Index(home(), area)
        return _indexes[area].refresh()


def stored_runs() -> Stored:
    """Those in the history and the temporary ones, by id."""
    return {each[0].id: each for each in (*all_runs(temporary=True), *all_runs())}


def owned_runs(owner: str) -> Stored:
    return {name: each for name, each in stored_runs().items() if each[1].is_owned_by(owner)}


def uses_within(runs: Stored) -> Callable[[str], list[str]]:
    """For `reached`, which then passes through these runs and no others."""
    return lambda reference: run[0].uses if (run := runs.get(reference.removeprefix("run:"))) else []


def summarise(folder: Path, stamp: str = "") -> Summary:
    size = folder_bytes(folder)
    try:
        record = read_record(folder)
    except CutawayError as error:
        return Summary(folder.name, stamp, "", "", "{}", "{}", [], "", None, size, None, str(error), [], [])
    settings, metrics = to_json(record.settings).decode(), to_json(record.metrics).decode()
    model, seconds = record.provenance.get("model") or "", record.provenance.get("seconds")
    names = (folder.name, stamp, record.experiment, record.created)
    uses = direct_uses(record.experiment, record.settings, record.details)
    about = (damage(folder, record), uses, points_of(record.experiment, record.details, "made"))
    return Summary(*names, settings, metrics, record.tables, model, seconds, size, record.key, *about)


# Paths are plain strings here: pathlib would triple the time of a refresh.
def _names(folder: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if not name.startswith(".")]  # noqa: PTH208
    except OSError:
        return []


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return ""
    return f"{status.st_mtime_ns}.{status.st_size}.{status.st_ino}"
