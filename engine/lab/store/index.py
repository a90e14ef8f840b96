"""A summary of every stored run, so that listing them opens only those that are new or changed."""

import os
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from pydantic_core import from_json, to_json

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.store.labels import UNLABELLED, Label, parse_label
from cutaway.engine.lab.store.records import read_record
from cutaway.engine.paths import folder_bytes, home, home_folder, write_atomically

_FILE = "index-1.json"  # the number changes with the fields of Summary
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


class _Index:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.summaries: dict[str, Summary] = {}
        self.labels: dict[str, tuple[str, Label]] = {}
        self._unsaved = 0
        with suppress(OSError, ValueError, TypeError):
            self.summaries = {row[0]: Summary(*row) for row in from_json((folder / "cache" / _FILE).read_bytes())}

    def refresh(self) -> None:
        runs, known, self.summaries = f"{self.folder}/runs/", self.summaries, {}
        for name in _names(runs):
            stamp = _stamp(f"{runs}{name}/run.json")
            if name in known and known[name].stamp == stamp:
                self.summaries[name] = known[name]
            elif os.path.isdir(runs + name):  # noqa: PTH112
                self.summaries[name] = summarise(Path(runs + name), stamp)
                self._unsaved += 1
        folder, earlier, self.labels = f"{self.folder}/labels/", self.labels, {}
        for file in _names(folder):
            if (name := file.removesuffix(".json")) in self.summaries:
                stamp = _stamp(folder + file)
                is_same = name in earlier and earlier[name][0] == stamp
                self.labels[name] = earlier[name] if is_same else (stamp, parse_label(Path(folder + file)))
        if self._unsaved >= _CHANGES_WORTH_SAVING:
            with suppress(OSError):  # on a full disk the history must still open
                write_atomically(home_folder("cache") / _FILE, to_json(list(self.summaries.values())))
                self._unsaved = 0


_index: _Index | None = None
_lock = Lock()


def all_runs() -> list[tuple[Summary, Label]]:
    """Every owner's runs, the trashed and the damaged among them."""
    global _index
    with _lock:
        if _index is None or _index.folder != home():
            _index = _Index(home())
        _index.refresh()
        labels = _index.labels
        return [(run, labels[name][1] if name in labels else UNLABELLED) for name, run in _index.summaries.items()]


def summarise(folder: Path, stamp: str = "") -> Summary:
    size = folder_bytes(folder)
    try:
        record = read_record(folder)
    except CutawayError as error:
        return Summary(folder.name, stamp, "", "", "{}", "{}", [], "", None, size, None, str(error))
    settings, metrics = to_json(record.settings).decode(), to_json(record.metrics).decode()
    model, seconds = record.provenance.get("model") or "", record.provenance.get("seconds")
    names = (folder.name, stamp, record.experiment, record.created)
    return Summary(*names, settings, metrics, record.tables, model, seconds, size, record.key, "")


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
