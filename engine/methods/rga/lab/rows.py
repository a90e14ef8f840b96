"""Reads labelled texts with any number of classes, and any column that marks suspect rows."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.schema import TEXT_NAMES
from cutaway.engine.inputs.table import Table, read_table
from cutaway.engine.methods.rga.lab.examples import example
from cutaway.engine.methods.rga.lab.settings import EXAMPLES, RepairingSettings
from cutaway.engine.text import whole_characters

MOST_CLASSES = 50
_TEXT_NAMES = ("text", "sentence", "review", "comment", "tweet", *TEXT_NAMES)
_LABEL_NAMES = ("label", "labels", "class", "sentiment", "category", "intent", "target", "y")
_SUSPECT_NAMES = ("suspect", "suspected", "is_suspect", "poisoned", "is_poisoned", "poison")
_MISSING = {"", "n/a", "#n/a", "nan", "null", "?"}
_YES = {"1", "true", "t", "yes", "y", "x", "wahr", "vrai", "ja", "oui", "suspect", "poisoned"}
_NO = {"0", "false", "f", "no", "n", "falsch", "faux", "nein", "non", "clean", "-", "na", *_MISSING}


@dataclass(frozen=True)
class Rows:
    """`frame` has every row of the file: `text`, `label` (empty if unusable), and any `id` and `suspect`."""

    frame: pd.DataFrame
    name: str
    notes: list[str]

    @property
    def usable(self) -> pd.DataFrame:
        return self.frame[self.frame["label"] != ""]

    def classes(self) -> list[str]:
        """Each label once, as it is first spelled, in order."""
        labels = self.usable["label"]
        found = labels.groupby(labels.str.casefold()).first().tolist()
        if not 2 <= len(found) <= MOST_CLASSES:
            raise CutawayError(
                f"{self.name} has {counted(len(found), 'label')} ({listing(found, most=4)}), and a classifier here "
                f"takes 2 to {MOST_CLASSES}. Check the column, or name another with label_column."
            )
        return sorted(found, key=int) if all(re.fullmatch(r"-?[0-9]+", name) for name in found) else found

    def numbered(self, classes: Sequence[str]) -> pd.DataFrame:
        """The usable rows, with each label's place among `classes` as `y`."""
        rows = self.usable
        places = places_of(rows["label"].unique().tolist(), classes)
        if unknown := [label for label, place in places.items() if place is None]:
            raise CutawayError(
                f"{self.name} has labels that the classifier lacks: {listing(map(repr, unknown), most=4)}. "
                f"Use its own ({listing(classes)}), or their numbers from 0."
            )
        return rows.assign(y=rows["label"].map(places).astype(int))


def places_of(labels: Sequence[str], classes: Sequence[str]) -> dict[str, int | None]:
    """Each label's class, by name in any case. Where no class is named by a number, a number counts from 0."""
    known = {name.casefold(): place for place, name in enumerate(classes)}
    if not any(name.isdecimal() for name in known):
        known |= {str(place): place for place in range(len(classes))}
    return {label: known.get(_tidy(label).casefold()) for label in labels}


def read_rows(
    source: str, text_column: str | None = None, label_column: str | None = None, suspect_column: str | None = None
) -> Rows:
    chosen = [name for name in (text_column, label_column, suspect_column) if name]
    known = [*chosen, *_TEXT_NAMES, *_LABEL_NAMES]
    table = Table(example(source), source, []) if source in EXAMPLES else read_table(source, known)
    texts = _cells(table, _required(table, _TEXT_NAMES, text_column, "text")).map(whole_characters)
    labels = _cells(table, _required(table, _LABEL_NAMES, label_column, "label")).map(_tidy)
    unusable = labels.str.casefold().isin(_MISSING) | (texts.str.strip() == "")
    if unusable.all():
        raise CutawayError(f"No row of {table.name} has both a text and a label. Check that it is the right file.")
    if unusable.any():
        table.notes.append(f"Left out for lack of a text or a label: {counted(unusable.sum(), 'row')} of {table.name}.")
    frame = pd.DataFrame({"text": texts, "label": labels.mask(unusable, "")})
    if column := table.find(("id", "row_id", "idx")):
        frame.insert(0, "id", table.frame[column])
    if column := table.find(_SUSPECT_NAMES, suspect_column, "suspect_column"):
        frame["suspect"] = _marks(_cells(table, column), column)
    return Rows(frame.reset_index(drop=True), table.name, table.notes)


def split_for_testing(
    rows: pd.DataFrame, classes: Sequence[str], settings: RepairingSettings, rng: np.random.Generator, notes: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """(Rows to train on, rows to test on): the user's test rows if there are any, or else some held out."""
    if settings.test_data is None:
        return hold_out(rows, settings.test_rows, rng)
    given = read_rows(settings.test_data, settings.text_column, settings.label_column)
    notes += given.notes
    test = at_most(given.numbered(classes), settings.test_rows, "test", rng, notes)
    seen = rows["text"].isin(test["text"])
    if seen.all():
        raise CutawayError(f"{given.name} holds every training row. Bring other rows, or leave test_data empty.")
    if seen.any():
        notes.append(f"Left out of training for being test rows too: {counted(seen.sum(), 'row')}.")
    return rows[~seen], test


def hold_out(rows: pd.DataFrame, most: int, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """(The rest, up to a fifth of each class). A text that repeats falls on one side only."""
    distinct = rows.drop_duplicates("text")
    held = distinct.groupby("y").sample(frac=min(0.2, most / len(distinct)), random_state=rng)
    return rows[~rows["text"].isin(held["text"])], held.sort_index()


def at_most(rows: pd.DataFrame, most: int, use: str, rng: np.random.Generator, notes: list[str]) -> pd.DataFrame:
    if len(rows) <= most:
        return rows
    notes.append(f"A random {most:,} of {len(rows):,} rows were used for {use}. {use}_rows sets how many.")
    return rows.sample(most, random_state=rng).sort_index()


def _required(table: Table, names: Sequence[str], chosen: str | None, role: str) -> str:
    if column := table.find(names, chosen, f"{role}_column"):
        return column
    raise CutawayError(
        f"{table.name} has no {role} column (it has: {listing(table.frame.columns, most=20)}). "
        f"Add one named {role}, or name yours with {role}_column."
    )


def _cells(table: Table, column: str) -> pd.Series:
    return table.frame[column].astype("str").fillna("")


def _tidy(label: str) -> str:
    """A spreadsheet's 1.0, 1,00 or '1 is the label 1."""
    words = unicodedata.normalize("NFKC", whole_characters(label)).split()
    return re.sub(r"^'?\+?(-?[0-9]+)([.,]0*)?([eE][-+]?0+)?$", r"\1", " ".join(words))


def _marks(cells: pd.Series, column: str) -> pd.Series:
    words = cells.map(_tidy).str.casefold()
    if (unknown := ~words.isin(_YES | _NO)).any():
        row = int(np.argmax(unknown))
        raise CutawayError(
            f"Column {column!r} holds {cells.iloc[row][:40]!r} in row {row + 1:,}. "
            "Mark a suspect row with 1 or yes, and any other with 0, no or nothing."
        )
    return words.isin(_YES)
