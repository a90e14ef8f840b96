"""The caller's runs: find them, label them, and move them to the trash and back."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from pydantic_core import from_json

from cutaway.engine.lab.errors import CutawayError
from cutaway.engine.lab.home import disk_errors, home
from cutaway.engine.lab.index import Summary, all_runs, summarise
from cutaway.engine.lab.labels import UNLABELLED, Label, change_label, read_label
from cutaway.engine.lab.owners import current_owner
from cutaway.engine.lab.records import RUN_ID
from cutaway.engine.lab.store import RECORDED, load
from cutaway.engine.lab.text import whole_characters

Shelf = Literal["all", "pinned", "trash", "recorded"]
MOST_NAME, MOST_NOTE = 120, 5000


@dataclass(frozen=True, slots=True)
class Entry:
    """A line of the history."""

    run: Summary
    label: Label

    @property
    def settings(self) -> dict[str, Any]:
        return from_json(self.run.settings)

    @property
    def metrics(self) -> dict[str, float]:
        return from_json(self.run.metrics)

    def as_dict(self) -> dict[str, Any]:
        run, label = self.run, self.label
        return {
            **{"id": run.id, "experiment": run.experiment, "created": run.created},
            **{"name": label.name, "note": label.note, "pinned": label.pinned},
            **{"model": run.model, "seconds": run.seconds, "bytes": run.size},
            **{"settings": self.settings, "metrics": self.metrics, "problem": run.problem},
        }


def find_runs(search: str = "", *, experiment: str | None = None, shelf: Shelf = "all") -> list[Entry]:
    """Pinned runs first, then the newest.

    Each word of `search` must be in the id, experiment, model, name, note or settings. `experiment` may be a method.
    """
    found = list(_recorded()) if shelf == "recorded" else _own()
    found = [each for each in found if (each.label.trashed is not None) == (shelf == "trash")]
    if shelf == "pinned":
        found = [each for each in found if each.label.pinned]
    if experiment:
        found = [each for each in found if experiment in (each.run.experiment, each.run.experiment.partition(".")[0])]
    if words := search.casefold().split():
        found = [each for each in found if _matches(each, words)]
    return sorted(found, key=lambda each: (each.label.pinned, each.run.created), reverse=True)


def bytes_used() -> int:
    """What the caller's runs take on disk, the trash included."""
    return sum(each.run.size for each in _own())


def label_run(run_id: str, *, name: str | None = None, note: str | None = None, pinned: bool | None = None) -> None:
    """Name a run, write a note on it, or pin it. What is left out stays as it is."""
    changes: dict[str, Any] = {} if pinned is None else {"pinned": bool(pinned)}
    for field, text, most in (("name", name, MOST_NAME), ("note", note, MOST_NOTE)):
        if text is not None:
            if len(text) > most:
                raise CutawayError(f"A {field} holds up to {most:,} characters, and this has {len(text):,}. Cut it.")
            changes[field] = whole_characters(text)
    _change([run_id], **changes)


def trash(run_ids: Iterable[str]) -> None:
    _change(run_ids, trashed=time.time())


def restore(run_ids: Iterable[str]) -> None:
    _change(run_ids, trashed=None)


def is_own(run_id: str) -> bool:
    """Whether the caller may change this run's label."""
    in_history = RUN_ID.fullmatch(run_id) and (home() / "runs" / run_id).is_dir()
    return bool(in_history) and read_label(run_id).is_owned_by(current_owner())


def _change(run_ids: Iterable[str], **changes: Any) -> None:
    names = [run_id.strip().removeprefix("run:") for run_id in run_ids]
    for name in names:
        if not is_own(name):
            why = "ships with Cutaway" if load(name).folder.parent == RECORDED else "is not in your history"
            raise CutawayError(f"Run {name} {why}, so it cannot be changed. Run it again to get one of your own.")
    with disk_errors():
        for name in names:
            change_label(name, **changes)


def _own() -> list[Entry]:
    owner = current_owner()
    return [Entry(run, label) for run, label in all_runs() if label.is_owned_by(owner)]


@cache
def _recorded() -> tuple[Entry, ...]:
    return tuple(Entry(summarise(folder), UNLABELLED) for folder in RECORDED.iterdir() if folder.is_dir())


def _matches(entry: Entry, words: list[str]) -> bool:
    run, label = entry.run, entry.label
    text = f"{run.id} {run.experiment} {run.model} {label.name} {label.note} {run.settings}".casefold()
    return all(word in text for word in words)
