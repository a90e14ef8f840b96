"""Long and wide tables of ratings, as one long table of cells with a table of items and one of raters."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.inputs.formats.grids import plain_name
from cutaway.engine.inputs.formats.tables import Table
from cutaway.engine.inputs.schemas.numbers import to_numbers

_PEOPLE = ("rater", "participant", "annotator", "worker", "coder", "judge", "respondent", "reviewer", "subject", "user")
RATER_NAMES = (*(f"{name}{end}" for name in _PEOPLE for end in ("_id", "")), "workerid")
ITEM_NAMES = ("item", "item_id", "question_index", "prompt_id", "question_id", "text_id", "task_id", "example_id")
TEXT_NAMES = ("text", "question_content", "prompt", "question", "content", "sentence", "comment")
RATING_NAMES = ("rating", "score", "value", "label", "annotation", "response", "judgment", "judgement", "answer")
_ORDER_NAMES = ("trial", "order", "trial_order")
_NUMERIC_TRAITS = ("age", "income", "education", "experience", "years", "gender", "sex")
_UNSURE = ("unsure", "not sure", "don't know", "skip", "skipped")


@dataclass
class Layout:
    cells: pd.DataFrame  # rater, item, rating as typed, and perhaps order
    raters: pd.DataFrame  # indexed by id
    items: pd.DataFrame
    is_long: bool


def lay_out(table: Table, rater_column: str | None, item_column: str | None, rating_column: str | None) -> Layout:
    rater = table.find(RATER_NAMES, rater_column, "rater_column")
    item = table.find(ITEM_NAMES, item_column, "item_column") or table.find(TEXT_NAMES)
    if rater and not item and table.find(RATING_NAMES):
        item = table.find(("id",))
    if rater and item:
        return _long(table, rater, item, rating_column)
    if table.find(RATING_NAMES):
        raise CutawayError(
            f"{table.name} has a column of ratings, and none for the {'item' if rater else 'rater'} (it has: "
            f"{listing(table.frame.columns, most=12)}). Name it with {'item' if rater else 'rater'}_column."
        )
    return _wide(table, rater, item, rating_column)


def as_ids(column: pd.Series, name: str) -> pd.Index:
    """As text, where 7 and 7.0 are the same id."""
    ids = (
        column.astype("str")
        .fillna("")
        .str.normalize("NFKC")
        .str.strip()
        .str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
    )
    if (ids == "").any():
        row = int(np.argmax(ids == "")) + 1
        raise CutawayError(f"Row {row:,} of {name} has nothing under {column.name!r}. Fill it in, or remove the row.")
    return pd.Index(ids)


def distinct_ids(column: pd.Series, name: str) -> pd.Index:
    ids = as_ids(column, name)
    if not ids.is_unique:
        raise CutawayError(
            f"{name} has several rows for {ids[ids.duplicated()][0][:40]!r} under {column.name!r}. Keep one, or if "
            "this is a long table, name its columns with rater_column, item_column and rating_column."
        )
    return ids


def rating_numbers(frame: pd.DataFrame, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`to_numbers`, where "unsure" is a blank."""
    numbers, other_text = to_numbers(frame, name)
    for column in frame.columns[other_text.any()]:
        other_text[column] &= ~frame[column].astype("str").str.strip().str.casefold().isin(_UNSURE)
    return numbers, other_text


def _long(table: Table, rater: str, item: str, rating_column: str | None) -> Layout:
    """Any other column is a feature if it is fixed for each item, and a trait if it is fixed for each rater."""
    rating, text, frame = table.find(RATING_NAMES, rating_column, "rating_column"), table.find(TEXT_NAMES), table.frame
    if not rating:
        raise CutawayError(
            f"{table.name} has no column named rating (it has: {listing(frame.columns, most=12)}). "
            "Name yours with rating_column."
        )
    ids = {"rater": as_ids(frame[rater], table.name), "item": as_ids(frame[item], table.name)}
    cells = pd.DataFrame({**ids, "rating": frame[rating].to_numpy()})
    if order := table.find(_ORDER_NAMES):
        cells["order"] = frame[order].to_numpy()
    rest = frame.drop(columns=list({rater, rating, order or rater, rater if item == text else item}))
    tidy = pd.DataFrame({name: _comparable(rest[name]) for name in rest}, rest.index)
    rest = rest.mask(tidy.isna())
    sides = {}
    for side in ("item", "rater"):
        versions = tidy[list(rest)].groupby(ids[side]).nunique().max()
        fixed = [name for name in rest if versions[name] <= 1 or name == text]
        if text in fixed and versions[text] > 1:
            table.notes.append(f"Some items have several texts under {text!r}. Each keeps its first.")
        sides[side] = rest[fixed].groupby(ids[side], sort=False).first()
        rest = rest.drop(columns=list(sides[side]))
    if len(rest.columns):
        table.notes.append(f"Left out, since they are fixed neither for an item nor for a rater: {listing(rest)}.")
    return Layout(cells, sides["rater"], sides["item"], is_long=True)


def _wide(table: Table, rater: str | None, item: str | None, pattern: str | None) -> Layout:
    frame = table.frame.reset_index(drop=True)
    key, first = rater or item, frame.columns[0]
    numbers, other_text = rating_numbers(frame, table.name)
    if not key:
        is_named = plain_name(first) in ("id", "name", "unnamed_0") or other_text[first].any()
        is_unnamed = first == "column 1" and list(frame.columns[1:2]) != ["column 2"]
        key = first if is_named or is_unnamed else None
    numeric = [name for name in frame if name != key and numbers[name].count() >= other_text[name].sum()]
    by_item = bool(item) or (not rater and bool(numeric) and all(_names_a_rater(name) for name in numeric))
    if not rater and not item:
        table.notes.append(f"Each row of {table.name} was read as {'an item' if by_item else 'a rater'}.")

    prefixed = {name: re.fullmatch(r"(?i)rating[\W_]+(.+)", name) for name in frame if name != key}
    rated = {name: match[1] for name, match in prefixed.items() if match}
    if pattern:
        chosen = [name for name in prefixed if fnmatchcase(name.casefold(), pattern.casefold())]
        rated = {name: rated.get(name, name) for name in chosen}
    elif not rated:
        people = [name for name in numeric if _names_a_rater(name)] if by_item else []
        others = [name for name in numeric if plain_name(name) not in (*_NUMERIC_TRAITS, *TEXT_NAMES)]
        rated = {name: name for name in (people if len(people) > 1 else others)}
    if len(rated) < 2:
        raise CutawayError(
            f"{table.name} is no table of ratings (it has: {listing(frame.columns, most=12)}). Give the columns rater, "
            "item and rating, or a row per rater with a column of numbers per item."
        )

    ids = distinct_ids(frame[key], table.name) if key else pd.Index((frame.index + 1).astype("str"))
    across = distinct_ids(pd.Series(list(rated.values()), name="the header"), table.name)
    rows, columns = ("item", "rater") if by_item else ("rater", "item")
    cells = pd.DataFrame({rows: ids.repeat(len(across)), columns: np.tile(across, len(ids))})
    cells["rating"] = frame[list(rated)].to_numpy(object).ravel()
    named = {plain_name(name): name for name in frame}
    trials = [named.get(plain_name(f"trial_{each}"), "") for each in across]
    if all(trials):
        cells["order"] = frame[trials].to_numpy(object).ravel()
    is_text = key is not None and plain_name(key) in TEXT_NAMES
    rest = frame.drop(columns=[*rated, *filter(None, trials), *([key] if key and not is_text else [])]).set_axis(ids)
    bare = pd.DataFrame(index=across)
    if not by_item and np.mean([len(name.split()) > 2 for name in across]) > 0.5:  # a survey's header is its questions
        bare["text"] = across
    return Layout(cells, *((bare, rest) if by_item else (rest, bare)), is_long=False)


def _comparable(column: pd.Series) -> pd.Series:
    """Cells without the differences that nobody means, and NaN for a blank."""
    cells = column.astype("str").str.normalize("NFKC").str.casefold().str.replace(r"\s+", " ", regex=True).str.strip()
    return cells.mask(cells.isin(["", "n/a", "#n/a", "nan", "null"]))


def _names_a_rater(name: str) -> bool:
    return plain_name(name).startswith(_PEOPLE)
