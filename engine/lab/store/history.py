"""The caller's runs: find them, label them, and move them to the trash and back."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic_core import from_json

from cutaway.engine.context import current_owner
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.store.index import Summary, all_runs, summarise
from cutaway.engine.lab.store.labels import UNLABELLED, Label, change_label, read_label
from cutaway.engine.lab.store.records import RUN_ID
from cutaway.engine.lab.store.runs import RECORDED, load
from cutaway.engine.paths import disk_errors, folder_bytes, home
from cutaway.engine.text import whole_characters

if TYPE_CHECKING:
    import pandas as pd

Shelf = Literal["all", "pinned", "trash", "recorded"]
MOST_NAME, MOST_NOTE = 120, 5000
_COLUMNS = "id experiment created name note pinned model seconds bytes settings metrics problem"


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

    @property
    def problem(self) -> str:
        """What is wrong with the run or its label now. The index looks only at run.json for changes."""
        folder, problem = f"{home()}/runs/{self.run.id}", self.run.problem
        if self.run.stamp and folder_bytes(folder) != self.run.size:
            problem = summarise(Path(folder)).problem
        return problem or label_problem(self.run.id, self.label)

    def as_dict(self) -> dict[str, Any]:
        run, label = self.run, self.label
        return {
            **{"id": run.id, "experiment": run.experiment, "created": run.created},
            **{"name": label.name, "note": label.note, "pinned": label.pinned},
            **{"model": run.model, "seconds": run.seconds, "bytes": run.size},
            **{"settings": self.settings, "metrics": self.metrics, "problem": self.problem},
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


def label_problem(run_id: str, label: Label) -> str:
    return f"The label of run {run_id} is damaged, so its name, note and pin are lost. Set them again." * label.damaged


def fold_points(entries: list[Entry]) -> tuple[list[Entry], dict[str, list[str]]]:
    """The entries without the runs that a study among them made, and those runs by study. Labelled runs stay."""
    plain = {e.run.id for e in entries if not (e.label.name or e.label.note or e.label.pinned)}
    folded = {e.run.id: made for e in entries if (made := [name for name in e.run.made if name in plain])}
    hidden = {name for made in folded.values() for name in made}
    return [each for each in entries if each.run.id not in hidden], folded


def with_points(run_ids: list[str], shelf: Shelf) -> list[str]:
    """These runs and those folded into them, but for any that another run on the shelf stands on."""
    entries = find_runs(shelf=shelf)
    folded = fold_points(entries)[1]
    chosen = {*run_ids, *(name for run_id in run_ids for name in folded.get(run_id, ()))}
    used = {name for each in entries if each.run.id not in chosen and shelf != "trash" for name in each.run.uses}
    return [*run_ids, *(name for name in chosen.difference(run_ids) if f"run:{name}" not in used)]


def label_run(run_id: str, *, name: str | None = None, note: str | None = None, pinned: bool | None = None) -> None:
    """Name a run, write a note on it, or pin it. What is left out stays as it is."""
    changes: dict[str, Any] = {} if pinned is None else {"pinned": bool(pinned)}
    for field, text, most in (("name", name, MOST_NAME), ("note", note, MOST_NOTE)):
        if text is not None:
            if len(text) > most:
                raise CutawayError(f"A {field} holds up to {most:,} characters, and this has {len(text):,}. Cut it.")
            changes[field] = whole_characters(text)
    with disk_errors():
        change_label(*require_own([run_id]), **changes)


def is_own(run_id: str) -> bool:
    """Whether the caller may change this run's label."""
    in_history = RUN_ID.fullmatch(run_id) and (home() / "runs" / run_id).is_dir()
    return bool(in_history) and read_label(run_id).is_owned_by(current_owner())


def require_own(run_ids: Iterable[str]) -> list[str]:
    names = [run_id.strip().removeprefix("run:") for run_id in run_ids]
    for name in names:
        if not is_own(name):
            why = "ships with Cutaway" if load(name).folder.parent == RECORDED else "is not in your history"
            raise CutawayError(f"Run {name} {why}, so it cannot be changed. Run it again to get one of your own.")
    return names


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


def runs(search: str = "", *, experiment: str | None = None, shelf: Shelf = "all") -> pd.DataFrame:
    """A row per run, pinned first and then newest. `problem` says what is damaged, if anything is."""
    import pandas as pd

    rows = [each.as_dict() for each in find_runs(search, experiment=experiment, shelf=shelf)]
    return pd.DataFrame(rows, columns=_COLUMNS.split())
