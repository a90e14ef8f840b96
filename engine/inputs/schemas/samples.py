"""The one reader of numeric samples: a row per sample and a column per feature, from a table or an array."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.inputs.formats.arrays import is_array_file, read_one_array
from cutaway.engine.inputs.formats.grids import distinct_names, plain_name
from cutaway.engine.inputs.formats.tables import Table, read_table
from cutaway.engine.inputs.limits import require_shape
from cutaway.engine.inputs.schemas.numbers import to_numbers
from cutaway.engine.references import locate

_ID_NAMES = ("id", "sample_id", "row_id", "item_id", "uuid", "index", "unnamed_0")
_LARGEST = 1e100  # its square must still be a float


@dataclass(frozen=True)
class Samples:
    features: pd.DataFrame  # float64, with NaN where a value is missing
    ids: pd.Series | None
    apart: pd.DataFrame  # the columns that the caller set apart, such as labels, as they were typed
    name: str
    notes: list[str]

    def choose(self, patterns: Sequence[str]) -> list[str]:
        """The features that these names or wildcards (`gene_*`) match, in any case."""
        chosen: list[str] = []
        for pattern in patterns:
            columns, wanted = list(self.features), pattern.strip().casefold()
            matched = [c for c in columns if c == pattern] or [c for c in columns if c.casefold() == wanted]
            if not (matched := matched or [c for c in columns if fnmatchcase(c.casefold(), wanted)]):
                raise CutawayError(
                    f"{self.name} has no numeric column {pattern[:60]!r}. Choose from: {listing(columns, most=20)}."
                )
            chosen += matched
        return list(dict.fromkeys(chosen))


def read_samples(source: str | os.PathLike[str], apart: Collection[str] = (), id_column: str | None = None) -> Samples:
    """Read any table, a .npy, .npz, safetensors or .mat file with one matrix, or numbers separated by spaces.

    Ids, columns of text and the columns named in `apart` never become features. Rows keep their order.
    """
    return samples_of(read_sample_table(source, apart), apart, id_column)


def read_sample_table(source: str | os.PathLike[str], known: Collection[str] = ()) -> Table:
    """The cells that `read_samples` starts from."""
    path = locate(source)
    if is_array_file(path):
        return Table(matrix_frame(read_one_array(path), path.name), path.name, [])
    return _split_at_spaces(read_table(path, [*known, *_ID_NAMES]))


def samples_of(table: Table, apart: Collection[str] = (), id_column: str | None = None) -> Samples:
    """`read_samples` for a table that is already in memory."""
    frame, notes = table.frame.reset_index(drop=True), list(table.notes)
    key = find_id(table, id_column)
    kept = [name for name in frame if plain_name(name) in map(plain_name, apart) and name != key]
    features = numeric_columns(Table(frame.drop(columns=[*kept, key] if key else kept), table.name, notes))
    if features.columns.empty:
        raise CutawayError(f"{table.name} has no column of numbers. Give a row per sample and a column per feature.")
    if key and plain_name(key) not in _ID_NAMES:
        notes.append(f"Column {key!r} of {table.name} was read as ids, and is not a feature.")
    return Samples(features, frame[key] if key else None, frame[kept], table.name, notes)


def numeric_columns(table: Table, largest: float = _LARGEST) -> pd.DataFrame:
    """The columns that are mostly numbers. The others are named in the notes, and a word among numbers is refused."""
    numbers, other_text = to_numbers(table.frame, table.name)
    is_numeric = numbers.notna().sum() > other_text.sum()
    if unused := list(numbers.columns[~is_numeric]):
        table.notes.append(f"Left out of {table.name}, since they hold no numbers: {listing(unused)}.")
    numbers = numbers.loc[:, is_numeric]
    is_bad = other_text.loc[:, is_numeric].to_numpy(bool) | (np.abs(numbers.to_numpy(float)) > largest)
    if len(bad := np.argwhere(is_bad)):
        row, name = int(bad[0, 0]), numbers.columns[bad[0, 1]]
        raise CutawayError(
            f"Row {row + 1:,} of {table.name} has {str(table.frame[name].iloc[row])[:40]!r} under {name[:40]!r}, "
            "which is not a number, or is too large. Correct it, or leave the cell empty."
        )
    return numbers


def find_id(table: Table, id_column: str | None = None) -> str | None:
    """The column that names the rows, if one does."""
    return table.find(_ID_NAMES, id_column, "id_column") or _leading_id(table.frame)


def opens_with_row_numbers(frame: pd.DataFrame) -> bool:
    """The first column counts the rows, or is the unnamed index that pandas and R write, perhaps of some rows only."""
    cells = frame.iloc[:, 0].astype("str").fillna("").str.strip()
    if not cells.str.fullmatch(r"\d+").all():
        return False
    is_unnamed = frame.columns[0] == "column 1" and list(frame.columns[1:2]) not in ([], ["column 2"])
    counts = len(cells) > 2 and any(cells.tolist() == [str(n + start) for n in range(len(cells))] for start in (0, 1))
    return counts or (is_unnamed and cells.is_unique)


def matrix_frame(array: np.ndarray, name: str) -> pd.DataFrame:
    """A matrix, or a vector of one feature, with the column names of a table that has no header."""
    if array.ndim not in (1, 2):
        raise CutawayError(f"{name} has the shape {array.shape}. Give a row per sample and a column per feature.")
    matrix = array[:, None] if array.ndim == 1 else array
    require_shape(name, *matrix.shape)
    return pd.DataFrame(matrix.astype(float), columns=distinct_names([""] * matrix.shape[1]))


def _leading_id(frame: pd.DataFrame) -> str | None:
    """A first column that is named as an id, counts the rows, or holds a distinct code for each."""
    if frame.shape[1] < 2:
        return None
    name, cells = frame.columns[0], frame.iloc[:, 0].astype("str").fillna("").str.strip()
    is_named = re.search(r"(?i:[\W_]id)$|[a-z]I[dD]$", name)
    is_codes = cells.str.contains(r"[a-df-zA-DF-Z_]").all() and cells.is_unique
    return name if is_named or is_codes or opens_with_row_numbers(frame) else None


def _split_at_spaces(table: Table) -> Table:
    """What numpy.savetxt and R's write write, which the table reader takes for lines of text."""
    if table.frame.shape[1] > 1 or pd.api.types.is_numeric_dtype(table.frame.iloc[:, 0]):
        return table
    title, lines = table.frame.columns[0], table.frame.iloc[:, 0].fillna("").tolist()
    lines = [title] * (title not in ("text", "column 1")) + lines
    # Of the comments above the numbers, the last may name the columns. Others are passed over.
    first = next((number for number, line in enumerate(lines) if not line.startswith("#")), 0)
    lines = lines[:first][-1:] + [line for line in lines[first:] if not line.startswith("#")]
    rows = [row for line in lines if (row := line.lstrip("# ").split())]
    if len(rows) < 2 or len({len(row) for row in rows[1:]}) > 1:
        return table
    width = len(rows[1])
    has_header = len(rows[0]) != width or to_numbers(pd.DataFrame([rows[0]], dtype="str"), table.name)[1].all(axis=None)
    if has_header and len(rows[0]) != width == 1:
        return table
    header = rows[0] if has_header and len(rows[0]) == width else [""] * width
    require_shape(table.name, len(rows), width)
    frame = pd.DataFrame(rows[int(has_header) :], columns=distinct_names(header), dtype="str")
    return Table(frame, table.name, table.notes)
