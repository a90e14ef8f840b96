"""Views from tables: one table per view, matched by id or by row, or one wide table in groups of columns."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.formats.grids import plain_name
from cutaway.engine.inputs.formats.tables import Table
from cutaway.engine.inputs.schemas.numbers import to_numbers
from cutaway.engine.inputs.schemas.samples import opens_with_row_numbers
from cutaway.engine.methods.rav.matrix_views import LABEL_NAMES
from cutaway.engine.methods.rav.views import Views, as_labels, require_aligned

ID_NAMES = ("id", "sample_id", "row_id", "item_id", "sample", "uuid", "key", "index")
_MOST_CATEGORIES = 50
_COORDINATES = {"x", "y"}


def views_of_tables(
    tables: dict[str, Table], id_column: str | None, label_column: str | None, groups: Sequence[str]
) -> Views:
    notes = [note for table in tables.values() for note in table.notes]
    keys = _id_columns(tables, id_column)
    ids, frames = _match(tables, keys, notes)
    labels = None
    for name, frame in frames.items():
        found = _label_columns(frame, label_column)
        if found and labels is None and plain_name(label_column or found[0]) == plain_name(found[0]):
            labels = as_labels(frame[found[0]])
            notes.append(f"Labels are from column {found[0]!r} of {name}.")
        frames[name] = frame.drop(columns=found)
    if label_column and labels is None:
        raise CutawayError(f"No table has a column {label_column!r}. Check label_column.")

    frames = {name: frame for name, frame in frames.items() if len(frame.columns)}
    if len(frames) == 1:
        frames = _split_columns(*frames.popitem(), groups, notes)
    elif groups:
        raise CutawayError("column_groups splits one table, and there are several. Leave it empty.")
    views: dict[str, Any] = {}
    for name, frame in frames.items():
        views |= _typed_views(name, frame, notes)
    return Views(views, labels, ids, notes)


def _id_columns(tables: dict[str, Table], chosen: str | None) -> dict[str, str]:
    """Each table's id column: the one named, one of a usual name, or a first column that all tables share."""
    found = {name: table.find(ID_NAMES, chosen, "id_column") for name, table in tables.items()}
    firsts = {plain_name(table.frame.columns[0]) for table in tables.values()}
    for name, table in tables.items():
        first = table.frame.iloc[:, 0]
        is_named_id = bool(re.search(r"(?i:[\W_](id|key))$|[a-z]I[dD]$", str(first.name)))
        codes = first.astype("str").fillna("")
        is_codes = codes.str.contains(r"^\S*[a-df-zA-DF-Z_]\S*$").all() and codes.is_unique
        if not found[name] and (is_named_id or opens_with_row_numbers(table.frame) or (is_codes and len(firsts) == 1)):
            found[name] = str(first.name)
    return {name: column for name, column in found.items() if column}


def _match(
    tables: dict[str, Table], keys: dict[str, str], notes: list[str]
) -> tuple[pd.Series | None, dict[str, pd.DataFrame]]:
    """The ids, and the tables without them, a row per id. An id that a table lacks is missing there."""
    frames = {name: table.frame.drop(columns=keys.get(name, [])) for name, table in tables.items()}
    ids = {name: tables[name].frame[column] for name, column in keys.items()}
    if len(tables) == 1:
        return next(iter(ids.values()), None), frames
    if len(keys) < len(tables):
        require_aligned(frames)
        if len({tuple(column.astype("str")) for column in ids.values()}) > 1:
            lacking = listing(name for name in tables if name not in keys)
            raise CutawayError(f"The tables list their ids in different orders, and {lacking} has none. Add its ids.")
        notes.append("The views were matched by row, since not all have an id column.")
        return next(iter(ids.values()), None), frames

    indexes = {name: pd.Index(as_labels(column)) for name, column in ids.items()}
    for name, index in indexes.items():
        if (bad := index[index.duplicated() | (index == "")]).size:
            fault = f"the id {bad[0]!r} more than once" if bad[0] else "a row with no id"
            raise CutawayError(f"View {name} has {fault} in column {keys[name]!r}. Give each row its own id.")
    every = pd.Series(np.concatenate([ids[name].to_numpy(object) for name in ids]), np.concatenate([*indexes.values()]))
    every = every[~every.index.duplicated()]
    for name, index in indexes.items():
        others = np.concatenate([other for key, other in indexes.items() if key != name])
        if not index.isin(others).any():
            raise CutawayError(f"View {name} shares no id with the others (its first is {index[0]!r}). Check its ids.")
        if lacking_count := len(every) - len(index):
            notes.append(f"View {name} lacks {counted(lacking_count, 'id')}; those rows rest on their other views.")
        frames[name] = frames[name].set_axis(index).reindex(every.index).reset_index(drop=True)
    same_type = len({column.dtype for column in ids.values()}) == 1
    merged = every.reset_index(drop=True).rename(next(iter(keys.values())))
    return (merged.infer_objects() if same_type else merged.astype("str")), frames


def _label_columns(frame: pd.DataFrame, chosen: str | None) -> list[str]:
    """Every column that may hold labels, the chosen one first, so that none becomes a feature."""
    names = {plain_name(column): column for column in frame}
    usual = [name for name in LABEL_NAMES if name in names]
    # A y beside an x, or one with a value for nearly every row, is a measurement.
    if "y" in usual and (set(names) >= _COORDINATES or frame[names["y"]].nunique() > max(20, len(frame) // 2)):
        usual.remove("y")
    wanted = [plain_name(chosen)] if chosen else []
    return [names[name] for name in dict.fromkeys(wanted + usual) if name in names]


def _split_columns(name: str, frame: pd.DataFrame, groups: Sequence[str], notes: list[str]) -> dict[str, pd.DataFrame]:
    if groups:
        chosen: dict[str, list[str]] = {}
        for group in groups:
            title, _, patterns = group.rpartition("=")
            columns = chosen.setdefault(title.strip() or patterns, [])
            for pattern in (part.strip().casefold() for part in patterns.split(",")):
                matched = [c for c in frame if c.casefold() == pattern or fnmatchcase(c.casefold(), pattern)]
                if not matched:
                    raise CutawayError(f"No column of {name} matches {pattern!r}. It has: {listing(frame, most=20)}.")
                columns += [column for column in matched if column not in columns]
        if unused := [column for column in frame if not any(column in columns for columns in chosen.values())]:
            notes.append(f"In no group, and so left out: {listing(unused)}.")
        return {title: frame[columns] for title, columns in chosen.items()}

    prefixes = pd.Series({column: re.split(r"[\W_]|(?<=\D)(?=\d+$)", column.casefold())[0] for column in frame})
    sizes = prefixes.value_counts()
    if (sizes > 1).sum() < 2:
        return {name: frame}
    alone = prefixes.index[prefixes.map(sizes) == 1]
    if constant := [column for column in alone if frame[column].nunique() <= 1]:
        notes.append(f"Left out, as constant: {listing(constant)}.")
    prefixes = prefixes.drop(constant)
    prefixes = prefixes.where(prefixes.map(sizes) > 1, "other columns")
    notes.append("Columns were grouped by the start of their names. Set column_groups to group them otherwise.")
    return {prefix: frame[prefixes.index[prefixes == prefix]] for prefix in prefixes.unique()}


def _typed_views(name: str, frame: pd.DataFrame, notes: list[str]) -> dict[str, Any]:
    """A table's numbers and categories as one view, and each column of free text as another."""
    values, other_text = to_numbers(frame, name)
    wordy = other_text.sum() > values.notna().sum()
    if stray := [column for column in frame if not wordy[column] and other_text[column].any()]:
        example = frame[stray[0]][other_text[stray[0]]].iloc[0]
        notes.append(f"In {name}, text among numbers ({example[:30]!r}) counts as missing, in: {listing(stray)}.")
    blocks, texts = [values.loc[:, ~wordy].to_numpy()], {}
    for column in frame.columns[wordy]:
        cells = frame[column].astype("str").fillna("").str.strip()
        if cells.nunique() <= min(_MOST_CATEGORIES, len(cells) // 2):
            kinds = pd.get_dummies(cells.str.casefold().replace("", None), dtype=float)
            blocks.append(kinds.where(cells != "", axis=0).to_numpy())
            notes.append(f"In {name}, column {column!r} was read as categories.")
        elif cells.str.contains(r"[^\W\d]\s|[^\x00-\u024f]").mean() > 0.3:
            texts[column] = cells
        else:
            notes.append(f"In {name}, column {column!r} looks like codes or dates, and was left out.")
    numbers = np.hstack(blocks)
    views = [(name, numbers)] * bool(numbers.shape[1])
    views += [(name if len(frame.columns) == 1 else f"{name}: {column}", cells) for column, cells in texts.items()]
    if not views:
        raise CutawayError(f"View {name} holds no numbers, categories or text to cluster on. Leave it out.")
    return dict(views)
