"""What a bundle, a report or a lesson of some runs holds, so that it can be listed before it is written."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.lab.access.sharing import lineage, runs_within
from cutaway.engine.lab.core.registry import find_experiment
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.core.settings import LongText, marker
from cutaway.engine.lab.store.dependencies import direct_uses, named, references_in
from cutaway.engine.lab.store.inputs import find_input
from cutaway.engine.lab.store.labels import read_label
from cutaway.engine.lab.store.runs import load
from cutaway.engine.references import WITHHELD, is_hub_id

REPORT_ROWS = 100


@dataclass(frozen=True)
class Contents:
    whole: list[Result]
    partial: list[Result]  # runs that those used, which go without the rows of their tables
    inputs: dict[str, Path]  # by hash
    behind: list[str]  # what running them again would need, and the bundle lacks
    all_columns: bool

    def lines(self) -> list[str]:
        own, tables = _own_columns(self.whole), _tables(self.whole)
        told = {
            f"{_names(self.whole)}, with their settings, names, notes and what they learnt": True,
            f"Their tables: {listing(tables, 12)}": tables,
            f"Your own columns {listing(own, 12)}" + " are left out" * (not self.all_columns): own,
            f"The settings of {_names(self.partial)} and what they learnt, with no rows": self.partial,
            f"Your files {listing((path.name for path in self.inputs.values()), 12)}, whole": self.inputs,
            f"Running them again also needs {listing(self.behind)}, which it does not hold": self.behind,
        }
        return [f"{line}." for line, applies in told.items() if applies]


def bundle_contents(results: Sequence[Result], *, all_columns: bool = False, fitting_data: bool = False) -> Contents:
    """Without `all_columns`, no upload goes that has a column which was not used.

    Without `fitting_data`, the runs that these used go without their rows and their uploads.
    """
    points = {name for result in results for name in runs_within(result)}
    runs = {result.id: result for result in (*results, *lineage(results)[0])}
    whole = [run for run in runs.values() if fitting_data or run in results or run.id in points]
    read = [table for run in whole for table in run.details.get("inputs", ())]
    withheld = {table["source"]: table["file"] for table in read if table["unused"] and not all_columns}
    used = {reference for run in whole for reference in direct_uses(run.experiment, run.settings, run.details)}
    inputs = {}
    for digest in sorted(named(used - withheld.keys(), "input")):
        with suppress(CutawayError):
            inputs[digest] = find_input(digest)
    needs = {each for run in whole for each in references_in(run.experiment, run.settings)}
    needs |= {each for run in runs.values() for each in references_in(run.experiment, run.settings, "model")}
    behind = {withheld.get(each, Path(each).name) for each in needs if not _goes(each, inputs)}
    return Contents(whole, [run for run in runs.values() if run not in whole], inputs, sorted(behind), all_columns)


def report_lines(results: Sequence[Result], *, all_columns: bool = False) -> list[str]:
    own, tables = _own_columns(results), _tables(results)
    return [
        f"The figures, metrics, settings, names and notes of {_names(results)}.",
        *[f"The first {REPORT_ROWS} rows of {listing(tables, 12)}."] * bool(tables),
        *[f"Your own columns {listing(own, 12)}{'' if all_columns else ' are left out'}."] * bool(own),
    ]


def lesson_lines(results: Sequence[Result]) -> list[str]:
    labels = [read_label(result.id) for result in results]
    typed = [
        value
        for result in results
        for name, value in result.settings.items()
        if (info := find_experiment(result.experiment).settings.model_fields.get(name))
        and marker(info, LongText)
        and value
    ]
    files = [table["file"] for result in results for table in result.details.get("inputs", ())]
    told = {
        "Your names": [label.name for label in labels],
        "Your notes": [label.note for label in labels],
        "Wherever a finding or a figure shows it, what you typed": typed,
        "In the figures' labels and hovers, the text, names and values of the rows that they draw from": files,
    }
    quoted = {
        what: [f"“{shorten(text, 80, placeholder='…') or '…'}”" for text in texts if text]
        for what, texts in told.items()
    }
    first = f"The findings, figures, warnings and models' names of {_names(results)}, and no table or other setting."
    return [first, *(f"{what}: {listing(texts, 12)}." for what, texts in quoted.items() if texts)]


def _own_columns(runs: Sequence[Result]) -> list[str]:
    return sorted({name for run in runs for names in run.details.get("carried", {}).values() for name in names})


def _tables(runs: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.tables))


def _names(runs: Sequence[Result]) -> str:
    return f"{counted(len(runs), 'run')} ({listing((f'{run.experiment} {run.id}' for run in runs), 3)})"


def _goes(reference: str, inputs: dict[str, Path]) -> bool:
    if reference.startswith("input:"):
        return reference.removeprefix("input:") in inputs
    if reference.startswith("run:"):
        try:
            return bool(load(reference.partition("/")[0]))
        except CutawayError:
            return False
    return is_hub_id(reference) or reference == WITHHELD  # an example's name reads as a hub id
