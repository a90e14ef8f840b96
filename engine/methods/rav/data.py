"""Reads views from files, tables and the examples. It loads no model, so that a page can show what was read."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.context import read_options, reading_with
from cutaway.engine.errors import InputError, counted, listing
from cutaway.engine.inputs.features import image_columns, typed_columns
from cutaway.engine.inputs.formats.arrays import is_array_file, read_arrays, read_variables
from cutaway.engine.inputs.formats.images import is_image_folder
from cutaway.engine.inputs.formats.rows import distinct_names
from cutaway.engine.inputs.schema import LABELS_APART, VIEWS, plain_name
from cutaway.engine.inputs.schemas.samples import find_id, row_numbers
from cutaway.engine.inputs.table import Table, read_table, read_tables, table_of
from cutaway.engine.methods.rav import images
from cutaway.engine.methods.rav.layout import LEFT_OVER, Views, as_labels, as_matrix, require_aligned
from cutaway.engine.methods.rav.variables import LABEL_NAMES, label_vector, views_in
from cutaway.engine.references import locate

_VARIABLES = (".mat", ".npz")
_UNNAMED = ("array", "sparse", "table")  # what the lab calls data that came from memory
_DIRECTIONS = 8
ImageCells = dict[str, dict[str, list[str]]]  # by table and column


def read_views(
    data: Any,
    *,
    labels: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    column_groups: Sequence[str] = (),
    samples: str = "auto",
) -> Views:
    """The views in `data`: an example's name, one file or DataFrame that holds them all, or a list with one per view.

    A folder or a zip of images is a view too, matched by id or by a table's column of file names.
    `labels` names a file of labels. `column_groups` splits one table, as in `["size=height,weight", "genes=gene_*"]`.
    `samples` says whether a matrix has a sample in each of its "rows" or "columns". Pass `.views` to `RAV.fit`.
    """
    sources = list(data) if isinstance(data, list | tuple) else [] if data is None else [data]
    if not sources or not all(isinstance(source, str | os.PathLike | pd.DataFrame) for source in sources):
        raise InputError("Give a file or a DataFrame that holds several views, or a list with one for each view.")
    chosen = {role: name for role, name in (("id", id_column), ("label", label_column)) if name}
    with reading_with(replace(read_options(), roles={**read_options().roles, **chosen}, own_settings=VIEWS.roles)):
        if len(sources) == 1 and isinstance(sources[0], str) and sources[0] in EXAMPLES:
            read = EXAMPLES[sources[0]]()
        else:
            read = _read(sources, column_groups, samples, has_labels=bool(labels))
        if len(read.views) != 1 or read.table is None:  # one table may yet part into numbers, categories and text
            require_aligned(read.views)
        if labels:
            read.labels, read.label_column = _read_labels(labels, read), None
    if read.labels is not None and len(read.labels) != read.rows:
        raise InputError(f"There are {len(read.labels):,} labels for {read.rows:,} rows. Give one for each row.")
    return read


def _read(sources: list[Any], groups: Sequence[str], samples: str, *, has_labels: bool) -> Views:
    paths = [Path("table") if isinstance(source, pd.DataFrame) else locate(source) for source in sources]
    label = None if has_labels else read_options().roles.get("label")
    if len(paths) == 1 and paths[0].suffix.lower() in _VARIABLES:
        return views_in(read_variables(paths[0]), paths[0].name, label, samples)
    names = distinct_names([f"X{n}" if p.stem in _UNNAMED else p.stem for n, p in enumerate(paths, 1)])
    matrices, tables, folders, notes = {}, {}, {}, list[str]()
    for name, source, path in zip(names, sources, paths, strict=True):
        if isinstance(source, pd.DataFrame):
            tables[name] = table_of(source.reset_index() if any(source.index.names) else source, name, VIEWS)
        elif is_image_folder(source):
            folders[name] = images.folder_cells(os.fspath(source), notes)
        elif is_array_file(path):
            matrix = _only_matrix(path)
            matrices[name] = as_matrix(matrix.T if samples == "columns" else matrix, name)
        elif len(paths) > 1:
            tables[name] = read_table(source, VIEWS)
        else:
            sheets = read_tables(source, VIEWS)
            tables = sheets if len(sheets) > 1 else {name: sheets.popitem()[1]}
    homes = {name: paths[names.index(name) if len(paths) > 1 else 0].parent for name in tables}
    for table in tables.values():
        _take_labels(table)
    cells, names_files = _find_images(tables, homes, folders, notes)
    read = _views_of_tables(tables, cells, groups) if tables else Views({})
    _add_folders(read, folders, notes, has_matrices=bool(matrices))
    read.notes, read.names_files = read.notes + notes, names_files
    if label not in (None, "none") and read.labels is None:
        raise InputError(f"No table has a column {label!r}. Check label_column.")
    read.views |= matrices
    read.views = {name: read.views[name] for name in names if name in read.views} | read.views
    return read


def _find_images(
    tables: dict[str, Table], homes: dict[str, Path], folders: dict[str, pd.Series], notes: list[str]
) -> tuple[ImageCells, bool]:
    """Sets apart each column of image paths, which would pass for ids. One that several tables share is their id.

    A lone column takes a lone folder as the place of its files. Also says whether a column leads anywhere else.
    """
    columns = [
        (name, column)
        for name, table in tables.items()
        for column in image_columns(table.frame[table.unused])
        if sum(column in other.frame for other in tables.values()) == 1
    ]
    found: ImageCells = {}
    is_elsewhere = False
    for name, column in columns:
        table = tables[name]
        if len(columns) == len(folders) == 1:
            title, files = folders.popitem()
            cells = images.matched(files, list(as_labels(table.frame[column])), title, notes)
        else:
            cells = images.beside(table.frame[column], homes[name])
            if not any(map(images.exists, cells)):
                if table.unused == [column]:
                    raise images.none_found(cells)
                continue  # they may well be ids
            is_elsewhere = True
        found.setdefault(name, {})[column] = list(cells)
        if table.chosen.get("id") != column:
            table.use("images", [*table.roles.get("images", ()), column])
    return found, is_elsewhere


def _add_folders(read: Views, folders: dict[str, pd.Series], notes: list[str], *, has_matrices: bool) -> None:
    if not folders:
        return
    if not read.tables and not has_matrices:
        stems = (file.rpartition(".")[0] for files in folders.values() for file in files.index)
        read.ids = pd.Series(list(dict.fromkeys(stems)), name="id")
        read.table = table_of(read.ids.to_frame(), "the views")
        read.table.use("id", ["id"])
    if read.ids is None or read.is_numbered:
        raise InputError(
            f"The images in {listing(folders)} are matched to rows by their file names, and no table has ids. "
            "Add a column of ids or of file names, or name one as id_column."
        )
    for name, files in folders.items():
        read.views[name] = images.matched(files, list(as_labels(read.ids)), name, notes).to_frame(name)


def _only_matrix(path: Path) -> Any:
    is_bundle = path.suffix.lower() in _VARIABLES
    found = views_in(read_variables(path), path.name, None, "rows").views if is_bundle else read_arrays(path)
    if len(found) > 1:
        raise InputError(f"{path.name} holds {len(found)} views itself. Name it alone, not in a list.")
    return found.popitem()[1]


def _read_labels(source: str, read: Views) -> np.ndarray:
    """From a vector, or from a table's label column, matched by id where both have ids."""
    if is_array_file(source):
        variables = read_variables(source)
        named = [name for name in variables if plain_name(name) in LABEL_NAMES] or list(variables)
        if len(named) != 1 or (labels := label_vector(variables[named[0]])) is None:
            raise InputError(
                f"{locate(source).name} holds no single vector of labels. Save them under the name labels."
            )
        return labels
    table = read_table(source, LABELS_APART)
    indexes, own_id = row_numbers(table), "" if read.ids is None else str(read.ids.name)
    table.columns("label")
    if own_id in table.frame and len(table.frame.columns) > 1:
        table.use("id", [own_id])
    key = find_id(table)
    if not table.column("label") and len(table.unused) != 1:
        raise table.ask("label", f"{table.name} has no column named label.", [[name] for name in table.frame])
    table.use("label", table.columns("label") or table.unused)
    labels = as_labels(table.frame[table.column("label")])
    if read.ids is None or not key or (key != own_id and (key in indexes or read.is_numbered)):
        return labels
    places = _ids(table, table.name).get_indexer(pd.Index(as_labels(read.ids)))
    if (places < 0).all():
        raise InputError(f"{table.name} shares no id with the views. Check its column {key!r}.")
    table.rows_used = len(set(places) - {-1})
    return np.where(places < 0, "", labels[places])


def _views_of_tables(tables: dict[str, Table], cells: ImageCells, groups: Sequence[str]) -> Views:
    read = Views({})
    ids, places = _match(tables, read)
    frames, carried = {}, [] if ids is None else [ids]
    for name, table in tables.items():
        whole = table.frame.reindex(places[name]).reset_index(drop=True)
        if read.labels is None and (label := table.column("label")):
            read.labels, read.label_column = as_labels(whole[label]), label
            read.notes.append(f"Labels are from column {label!r} of {name}.")
        if table.unused or name in cells:
            frame = typed_columns(table, table.unused, np.inf).assign(**cells.get(name, {}))
            frames[name] = frame.reindex(places[name]).reset_index(drop=True)
        carried.append(whole.drop(columns=table.columns("id") if table.column("id") else []))
    if groups and len(frames) > 1:
        raise InputError("column_groups splits one table, and there are several. Leave it empty.")
    read.views = _split_columns(*next(iter(frames.items())), groups, read.notes) if len(frames) == 1 else frames
    for name, frame in frames.items():
        tables[name].use(
            "features", frame if len(frames) > 1 else dict.fromkeys(c for v in read.views.values() for c in v)
        )
    read.ids, read.table = ids, table_of(pd.concat(carried, axis=1), "the views")
    read.table.use("id", [] if ids is None else [str(ids.name)])
    read.tables, read.notes = tables, [note for table in tables.values() for note in table.notes] + read.notes
    return read


def _take_labels(table: Table) -> None:
    """Every column that may hold labels is set apart, so that none becomes a feature."""
    names, usual = {plain_name(column): column for column in table.frame}, set(LABEL_NAMES)
    # A y beside an x, or one with a value for nearly every row, is a measurement.
    if "y" in names and ("x" in names or table.frame[names["y"]].nunique() > max(20, table.rows // 2)):
        usual.remove("y")
    if not table.columns("label") and "y" in usual & set(names) and "label" not in table.chosen:
        table.use("label", [names["y"]])
    if table.chosen.get("label") != "none":
        table.use("other labels", [name for name in table.unused if plain_name(name) in usual])


def _match(tables: dict[str, Table], read: Views) -> tuple[pd.Series | None, dict[str, np.ndarray]]:
    """The ids of all tables, and each one's row in each table, or -1. Without ids, rows match by their place."""
    indexes = {name: row_numbers(table) for name, table in tables.items()}
    if len(tables) > 1 and "id" not in read_options().roles:
        _take_shared_id(list(tables.values()))
    keys = {name: key for name, table in tables.items() if (key := find_id(table))}
    own = {name: key for name, key in keys.items() if key not in indexes[name]}
    read.is_numbered = not own
    ids = {name: tables[name].frame[key] for name, key in (own or keys).items()}  # an index never matches a real id
    if len(tables) == 1 or len(ids) < len(tables):
        if len(tables) > 1:
            require_aligned({name: table.frame for name, table in tables.items()})
            read.notes.append("The views were matched by row, since not all have an id column.")
        if len({tuple(as_labels(column)) for column in ids.values()}) > 1:
            lacking = listing(name for name in tables if name not in ids)
            raise InputError(f"The tables list their ids in different orders, and {lacking} has none. Add its ids.")
        return next(iter(ids.values()), None), {name: np.arange(table.rows) for name, table in tables.items()}

    known = {name: _ids(table, f"View {name}") for name, table in tables.items()}
    every = pd.Series(np.concatenate([ids[name].to_numpy(object) for name in ids]), np.concatenate([*known.values()]))
    is_shared, every = every.index.duplicated(keep=False), every.rename(next(iter(ids.values())).name)
    shared, every = every.index[is_shared], every[~every.index.duplicated()]
    for name, index in known.items():
        if not index.isin(shared).any():
            raise InputError(f"View {name} shares no id with the others (its first is {index[0]!r}). Check its ids.")
        if count := len(every) - len(index):
            read.notes.append(f"View {name} lacks {counted(count, 'id')}; those rows rest on their other views.")
    merged = every.infer_objects() if len({column.dtype for column in ids.values()}) == 1 else every.astype("str")
    return merged.reset_index(drop=True), {name: index.get_indexer(every.index) for name, index in known.items()}


def _take_shared_id(tables: list[Table]) -> None:
    """A column in which every table lists much the same distinct codes pairs their rows, wherever it stands."""
    names, pairings = [{plain_name(column): column for column in table.unused} for table in tables], {}
    for name in [name for name in names[0] if all(name in each for each in names)]:
        columns = [table.frame[each[name]] for table, each in zip(tables, names, strict=True)]
        if not re.search(r"\d[.,]\d*[1-9]|\s.+\s", str(columns[0].iloc[0])) and all(c.is_unique for c in columns):
            first, *others = (pd.Index(as_labels(column)).unique() for column in columns)
            if all(2 * other.isin(first).sum() > min(len(first), len(other)) for other in others):
                pairings[name] = tuple(np.concatenate([other.get_indexer(first) for other in others]))
    usual = [name for name in pairings if name in VIEWS.names]
    found = usual or [name for name in pairings if name in {plain_name(find_id(table) or "") for table in tables}]
    if len(set(pairings.values())) > 1 or (pairings and not found):
        problem = "The tables share codes that could pair their rows. With none, rows are paired in order."
        raise tables[0].ask("id", problem, [[names[0][name]] for name in pairings] + [[]])
    for table, each in zip(tables, names, strict=True) if found else ():
        table.use("other ids", [name for name in table.columns("id") if name != each[found[0]]])
        table.use("id", [each[found[0]]])


def _ids(table: Table, name: str) -> pd.Index:
    index = pd.Index(as_labels(table.frame[table.column("id")]))
    if (bad := index[index.duplicated() | (index == "")]).size:
        fault = f"the id {bad[0]!r} more than once" if bad[0] else "a row with no id"
        raise InputError(f"{name} has {fault} in column {table.column('id')!r}. Give each row its own id.")
    return index


def _split_columns(name: str, frame: pd.DataFrame, groups: Sequence[str], notes: list[str]) -> dict[str, pd.DataFrame]:
    chosen: dict[str, list[str]] = {}
    for title, _, patterns in (group.rpartition("=") for group in groups):
        for pattern in (part.strip().casefold() for part in patterns.split(",")):
            if not (matched := [c for c in frame if c.casefold() == pattern or fnmatchcase(c.casefold(), pattern)]):
                raise InputError(f"No column of {name} matches {pattern!r}. It has: {listing(frame, most=20)}.")
            chosen.setdefault(title.strip() or patterns, []).extend(matched)
    if groups:
        if len(unused := frame.columns.difference([c for columns in chosen.values() for c in columns], sort=False)):
            notes.append(f"In no group, and so left out: {listing(unused)}.")
        return {title: frame[list(dict.fromkeys(columns))] for title, columns in chosen.items()}
    prefixes = pd.Series({column: re.split(r"[\W_]|(?<=\D)(?=\d+$)", column.casefold())[0] for column in frame})
    if ((sizes := prefixes.value_counts()) > 1).sum() < 2:
        return {name: frame}
    prefixes = prefixes.where(prefixes.map(sizes) > 1, "other columns")
    notes.append("Columns were grouped by the start of their names. Set column_groups to group them otherwise.")
    views = {prefix: frame[prefixes.index[prefixes == prefix]] for prefix in prefixes.unique()}
    for prefix, view in views.items():
        view.attrs = {LEFT_OVER: prefix == "other columns"}
    return views


def digits() -> Views:
    """1,797 handwritten digits (UCI; Alpaydin and Kaynak), each described in four ways."""
    from sklearn.datasets import load_digits

    loaded = load_digits()
    pixels = loaded.images
    down, across = np.gradient(pixels, axis=(1, 2))
    direction = np.round(np.arctan2(down, across) / (2 * np.pi) * _DIRECTIONS) % _DIRECTIONS
    strokes = np.hypot(down, across)[..., None] * (direction[..., None] == np.arange(_DIRECTIONS))
    views = {
        "pixels": pixels,
        "strokes": strokes.reshape(-1, 2, 4, 2, 4, _DIRECTIONS).sum((2, 4)),
        "outline": np.hstack([pixels.sum(1), pixels.sum(2)]),
        "frequencies": np.abs(np.fft.rfft2(pixels)),
    }
    quarters = ("top left", "top right", "bottom left", "bottom right")
    names = {
        "pixels": [f"ink at row {row}, column {column}" for row in range(1, 9) for column in range(1, 9)],
        "strokes": [f"edges at {45 * turn}° in the {part}" for part in quarters for turn in range(_DIRECTIONS)],
        "outline": [f"ink in {line} {number}" for line in ("column", "row") for number in range(1, 9)],
        "frequencies": [f"amplitude at frequency ({min(a, a - 8, key=abs)}, {b})" for a in range(8) for b in range(5)],
    }
    flat = {name: view.reshape(len(pixels), -1) for name, view in views.items()}
    return Views(
        flat, as_labels(loaded.target), pictures=(255 - pixels * 255 / 16).astype(np.uint8), column_names=names
    )


def tumours() -> Views:
    """569 breast tumours (UCI; Wolberg, Street and Mangasarian): ten measures' mean, error and worst value."""
    from sklearn.datasets import load_breast_cancer

    loaded = load_breast_cancer()
    views = dict(zip(("mean", "error", "worst"), np.split(loaded.data, 3, axis=1), strict=True))
    columns = dict(zip(views, loaded.feature_names.reshape(3, -1).tolist(), strict=True))
    return Views(views, as_labels(loaded.target_names[loaded.target]), column_names=columns)


EXAMPLES = {"digits": digits, "tumours": tumours}
