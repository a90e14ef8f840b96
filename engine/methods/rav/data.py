"""Reads views from files, tables and the examples. It loads no model, so that a page can show what was read."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import InputError, counted, listing
from cutaway.engine.inputs.formats.arrays import is_array_file, read_arrays, read_variables
from cutaway.engine.inputs.formats.rows import distinct_names
from cutaway.engine.inputs.schema import plain_name
from cutaway.engine.inputs.schemas.numbers import to_numbers
from cutaway.engine.inputs.schemas.samples import opens_with_row_numbers
from cutaway.engine.inputs.table import Table, read_table, read_tables
from cutaway.engine.methods.rav.views import (
    LABEL_NAMES,
    Views,
    as_labels,
    as_matrix,
    label_vector,
    require_aligned,
    views_in,
)
from cutaway.engine.references import locate

_VARIABLES = (".mat", ".npz")
_UNNAMED = ("array", "sparse", "table")  # what the lab calls data that came from memory
ID_NAMES = ("id", "sample_id", "row_id", "item_id", "sample", "uuid", "key", "index")
_MOST_CATEGORIES = 50
_COORDINATES = {"x", "y"}
_DIRECTIONS = 8


def read_views(
    data: str | Sequence[str],
    *,
    labels: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    column_groups: Sequence[str] = (),
    samples: str = "auto",
) -> Views:
    """The views in `data`: an example's name, one file that holds them all, or a list with a file per view.

    `labels` names a file of labels. `column_groups` splits one table, as in `["size=height,weight", "genes=gene_*"]`.
    `samples` says whether a matrix has a sample in each of its "rows" or "columns". Pass `.views` to `RAV.fit`.
    """
    if not data:
        raise InputError("There is no data. Name a file with several views, or a file for each view.")
    if isinstance(data, str) and data in EXAMPLES:
        read = EXAMPLES[data]()
    else:
        paths = [locate(source) for source in ([data] if isinstance(data, str) else data)]
        if len(paths) == 1 and paths[0].suffix.lower() in _VARIABLES:
            read = views_in(read_variables(paths[0]), paths[0].name, label_column, samples)
        else:
            read = _a_view_each(paths, id_column, label_column, column_groups, samples)
    require_aligned(read.views)
    if labels:
        read.labels = _read_labels(labels, read)
    if read.labels is not None and len(read.labels) != read.rows:
        raise InputError(f"There are {len(read.labels):,} labels for {read.rows:,} rows. Give one for each row.")
    return read


def _a_view_each(
    paths: list[Path], id_column: str | None, label_column: str | None, groups: Sequence[str], samples: str
) -> Views:
    names = distinct_names([f"X{n}" if p.stem in _UNNAMED else p.stem for n, p in enumerate(paths, 1)])
    known = [name for name in (id_column, label_column, *ID_NAMES, *LABEL_NAMES) if name and name != "y"]
    matrices, tables = {}, {}
    for name, path in zip(names, paths, strict=True):
        if is_array_file(path):
            matrix = _only_matrix(path)
            matrices[name] = as_matrix(matrix.T if samples == "columns" else matrix, name)
        elif len(paths) > 1:
            tables[name] = read_table(path, known)
        else:
            sheets = read_tables(path, known)
            tables = sheets if len(sheets) > 1 else {name: sheets.popitem()[1]}
    read = views_of_tables(tables, id_column, label_column, groups) if tables else Views({})
    read.views |= matrices
    if len(paths) > 1:  # in the order given; a column of text that became a view follows
        read.views = {name: read.views[name] for name in names if name in read.views} | read.views
    return read


def _only_matrix(path: Path) -> Any:
    if path.suffix.lower() in _VARIABLES:
        found = list(views_in(read_variables(path), path.name, None, "rows").views.values())
    else:
        found = list(read_arrays(path).values())
    if len(found) > 1:
        raise InputError(f"{path.name} holds {len(found)} views itself. Name it alone, not in a list.")
    return found[0]


def _labels_among(variables: dict[str, Any], file: str) -> np.ndarray:
    named = [value for name, value in variables.items() if plain_name(name) in LABEL_NAMES] or list(variables.values())
    if len(named) != 1 or (labels := label_vector(named[0])) is None:
        raise InputError(f"{file} holds no single vector of labels. Save them alone, or under the name labels.")
    return labels


def _read_labels(source: str, read: Views) -> np.ndarray:
    """From a vector, or from a table's label column, matched by id where both have ids."""
    path = locate(source)
    if is_array_file(path):
        return _labels_among(read_variables(path), path.name)
    table: Table = read_table(path, [*LABEL_NAMES, *ID_NAMES])
    key = table.find([*([str(read.ids.name)] if read.ids is not None else []), *ID_NAMES])
    column = table.find(LABEL_NAMES) or table.frame.columns[-1]
    labels = as_labels(table.frame[column])
    if read.ids is None or key in (None, column):
        return labels
    by_id = pd.Series(labels, as_labels(table.frame[key]))
    return by_id[~by_id.index.duplicated()].reindex(as_labels(read.ids), fill_value="").to_numpy(object)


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
        raise InputError(f"No table has a column {label_column!r}. Check label_column.")

    frames = {name: frame for name, frame in frames.items() if len(frame.columns)}
    if len(frames) == 1:
        frames = _split_columns(*frames.popitem(), groups, notes)
    elif groups:
        raise InputError("column_groups splits one table, and there are several. Leave it empty.")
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
            raise InputError(f"The tables list their ids in different orders, and {lacking} has none. Add its ids.")
        notes.append("The views were matched by row, since not all have an id column.")
        return next(iter(ids.values()), None), frames

    indexes = {name: pd.Index(as_labels(column)) for name, column in ids.items()}
    for name, index in indexes.items():
        if (bad := index[index.duplicated() | (index == "")]).size:
            fault = f"the id {bad[0]!r} more than once" if bad[0] else "a row with no id"
            raise InputError(f"View {name} has {fault} in column {keys[name]!r}. Give each row its own id.")
    every = pd.Series(np.concatenate([ids[name].to_numpy(object) for name in ids]), np.concatenate([*indexes.values()]))
    every = every[~every.index.duplicated()]
    for name, index in indexes.items():
        others = np.concatenate([other for key, other in indexes.items() if key != name])
        if not index.isin(others).any():
            raise InputError(f"View {name} shares no id with the others (its first is {index[0]!r}). Check its ids.")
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
                    raise InputError(f"No column of {name} matches {pattern!r}. It has: {listing(frame, most=20)}.")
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
        raise InputError(f"View {name} holds no numbers, categories or text to cluster on. Leave it out.")
    return dict(views)


def digits() -> Views:
    """1,797 handwritten digits (UCI; Alpaydin and Kaynak), each described in four ways."""
    from sklearn.datasets import load_digits

    loaded = load_digits()
    images = loaded.images
    down, across = np.gradient(images, axis=(1, 2))
    direction = np.round(np.arctan2(down, across) / (2 * np.pi) * _DIRECTIONS) % _DIRECTIONS
    strokes = np.hypot(down, across)[..., None] * (direction[..., None] == np.arange(_DIRECTIONS))
    views = {
        "pixels": images,
        "strokes": strokes.reshape(-1, 2, 4, 2, 4, _DIRECTIONS).sum((2, 4)),
        "outline": np.hstack([images.sum(1), images.sum(2)]),
        "frequencies": np.abs(np.fft.rfft2(images)),
    }
    return Views({name: view.reshape(len(images), -1) for name, view in views.items()}, as_labels(loaded.target))


def tumours() -> Views:
    """569 breast tumours (UCI; Wolberg, Street and Mangasarian): ten measures' mean, error and worst value."""
    from sklearn.datasets import load_breast_cancer

    loaded = load_breast_cancer()
    views = dict(zip(("mean", "error", "worst"), np.split(loaded.data, 3, axis=1), strict=True))
    return Views(views, as_labels(loaded.target_names[loaded.target]))


EXAMPLES = {"digits": digits, "tumours": tumours}
