"""The one reader of numeric samples: a row per sample and a column per feature, from a table or an array."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, InputError, listing
from cutaway.engine.inputs.formats.arrays import is_array_file, read_one_array
from cutaway.engine.inputs.formats.rows import distinct_names, to_parts
from cutaway.engine.inputs.formats.tables import Source
from cutaway.engine.inputs.limits import require_shape
from cutaway.engine.inputs.schema import SAMPLES, Schema, plain_name
from cutaway.engine.inputs.schemas.numbers import MISSING
from cutaway.engine.inputs.table import Table, join_parts, read_table
from cutaway.engine.references import locate

_COUNTER = re.compile(r"index|idx|row|no|nr|number|level_0|unnamed_0|")
_ENTITY = re.compile(
    r"(patient|customer|client|subject|participant|respondent|user|person|student|employee|sample|specimen|case|record|"
    r"account|order|item|product)(_?(no|nr|number|id|code))?"
)
_LARGEST = 1e100  # its square must still be a float


@dataclass(frozen=True)
class Samples:
    features: pd.DataFrame  # float64, with NaN where a value is missing
    table: Table

    def choose(self, patterns: Sequence[str]) -> list[str]:
        """The features that these names or wildcards (`gene_*`) match, in any case."""
        chosen: list[str] = []
        for pattern in patterns:
            columns, wanted = list(self.features), pattern.strip().casefold()
            matched = [c for c in columns if c == pattern] or [c for c in columns if c.casefold() == wanted]
            if not (matched := matched or [c for c in columns if fnmatchcase(c.casefold(), wanted)]):
                raise CutawayError(
                    f"{self.table.name} has no numeric column {pattern[:60]!r}. Choose from: {listing(columns, 20)}."
                )
            chosen += matched
        return list(dict.fromkeys(chosen))


def read_samples(source: str | os.PathLike[str], schema: Schema = SAMPLES, **chosen: str | None) -> Samples:
    """Read any table, a .npy, .npz, safetensors or .mat file with one matrix, or numbers separated by spaces.

    The id, columns of text and the columns of the schema's other roles never become features. Rows keep their order.
    """
    return samples_of(read_sample_table(source, schema, **chosen))


def read_sample_table(source: str | os.PathLike[str], schema: Schema = SAMPLES, **chosen: str | None) -> Table:
    """The cells that `read_samples` starts from."""
    if is_array_file(path := locate(source)):
        frame = matrix_frame(read_one_array(path), path.name, schema)
        return Table(frame, path.name, [], schema, chosen, Source(source, schema))
    return _split_at_spaces(read_table(source, schema, **chosen))


def samples_of(table: Table) -> Samples:
    for role in table.schema.roles:
        find_id(table) if role == "id" else table.columns(role)
    features = numeric_columns(table, table.unused)
    if features.columns.empty:
        raise CutawayError(f"{table.name} has no column of numbers. Give a row per sample and a column per feature.")
    table.use("features", features)
    return Samples(features, table)


def numeric_columns(table: Table, columns: Sequence[str], largest: float = _LARGEST) -> pd.DataFrame:
    """Those that are mostly numbers. The others are named in the notes, and a word among numbers is refused."""
    numbers, other_text = table.numbers(columns)
    is_numeric = numbers.notna().sum() >= other_text.sum().clip(lower=1)
    if unused := list(numbers.columns[~is_numeric]):
        table.notes.append(f"Left out of {table.name}, since they hold no numbers: {listing(unused)}.")
    numbers = numbers.loc[:, is_numeric]
    require_numbers(table, numbers, other_text.loc[:, is_numeric], largest)
    return numbers


def require_numbers(table: Table, numbers: pd.DataFrame, other_text: pd.DataFrame, largest: float = _LARGEST) -> None:
    """Of what `table.numbers` gave."""
    if len(bad := np.argwhere(other_text.to_numpy(bool) | (np.abs(numbers.to_numpy(float)) > largest))):
        row, name = int(bad[0, 0]), numbers.columns[bad[0, 1]]
        raise InputError(
            f"Row {row + 1:,} of {table.name} has {str(table.frame[name].iloc[row])[:40]!r} under {name[:40]!r}, "
            "which is not a number, or is too large. Correct it, or leave the cell empty."
        )


def row_numbers(table: Table) -> list[str]:
    """The columns at the left that only count the rows, such as an index that pandas or R wrote."""
    leading = [name for name in table.frame.columns[:3] if name in table.unused and table.frame.shape[1] > 1]
    return table.roles.setdefault("row numbers", [name for name in leading if _is_index(table.frame, name)])


def find_id(table: Table) -> str | None:
    """The column that names the rows: one with a usual name, or one at the left with a distinct code for each.

    An index that pandas or R wrote is then no id and no feature. A column that may be either is refused.
    """
    indexes = row_numbers(table)
    if "id" in table.chosen or table.column("id"):
        return table.column("id")
    leading = [name for name in table.frame.columns[:3] if name in table.unused and table.frame.shape[1] > 1][:1]
    named = [name for name in table.unused if plain_name(name).endswith("_id") and table.frame[name].is_unique]
    named = named or [name for name in table.unused if len(table.unused) > 1 and _numbers_entities(table.frame[name])]
    if len(found := [name for name in leading if _names_rows(table, name)] or named) > 1:
        raise table.ask("id", f"Several columns of {table.name} could be the id.", [[name] for name in found])
    table.use("row numbers", indexes if found else indexes[1:])
    table.use("id", found or indexes[:1])
    return table.column("id")


def _is_index(frame: pd.DataFrame, name: str) -> bool:
    """The unnamed one may be of some rows only. One with a name must count the rows."""
    cells = frame[name].astype("str").fillna("").str.strip()
    is_unnamed = name in ("column 1", "Unnamed: 0") and frame.columns[1] != "column 2"
    if is_unnamed and cells.is_unique and cells.str.fullmatch(r"\d+").all():
        return True
    return bool(_COUNTER.fullmatch(plain_name(name))) and _counts_rows(cells)


def _names_rows(table: Table, name: str) -> bool:
    cells, plain = table.frame[name].astype("str").fillna("").str.strip(), plain_name(name)
    is_named = plain.endswith("_id") or _numbers_entities(table.frame[name])
    if is_named or (cells.is_unique and cells.str.contains(r"[a-df-zA-DF-Z_]|^0\d+$").all() and word_gaps(cells) < 2):
        return True
    if _counts_rows(cells):
        problem = f"Column {name!r} of {table.name} counts the rows, so it could be the id or, with no id, a feature."
        raise table.ask("id", problem, [[name], []])
    return False


def _numbers_entities(column: pd.Series) -> bool:
    """A column such as `patient`, with a whole number of its own in each row that has one."""
    if not _ENTITY.fullmatch(plain_name(str(column.name))):
        return False
    cells = column.astype("str").fillna("").str.strip().str.casefold()
    cells = cells[~cells.isin(MISSING)]
    return len(cells) > 0 and cells.is_unique and bool(cells.str.fullmatch(r"\d+([.,]0)?").all())


def word_gaps(cells: pd.Series) -> float:
    """In a cell, on average. In a script that has no spaces, two letters count as one."""
    return cells.str.count("[^\\s\\d]\\s+|[\u0e00-\u0eff\u3040-\u9fff]{2}").mean()


def _counts_rows(cells: pd.Series) -> bool:
    return len(cells) > 2 and any(cells.tolist() == [str(n + start) for n in range(len(cells))] for start in (0, 1))


def matrix_frame(array: np.ndarray, name: str, schema: Schema = SAMPLES) -> pd.DataFrame:
    """A matrix, or a vector of one feature, with the column names of a table that has no header."""
    if array.ndim not in (1, 2):
        raise CutawayError(f"{name} has the shape {array.shape}. Give a row per sample and a column per feature.")
    matrix = array[:, None] if array.ndim == 1 else array
    require_shape(name, len(matrix), matrix.shape[1], schema)
    return pd.DataFrame(matrix.astype(float), columns=distinct_names([""] * matrix.shape[1]))


def _split_at_spaces(table: Table) -> Table:
    """What numpy.savetxt and R's write write, which the table reader takes for lines of text."""
    if table.frame.shape[1] > 1 or pd.api.types.is_numeric_dtype(table.frame.iloc[:, 0]) or not table.source:
        return table
    lines = [table.frame.columns[0]] * (table.frame.columns[0] not in ("text", "column 1")) + list(
        table.frame.iloc[:, 0]
    )
    comments = [line for line in lines if line.startswith("#")]  # the last of them may name the columns
    rows = [line.split() for line in lines if not line.startswith("#")]
    if len({len(row) for row in rows}) == 1 and len(rows) > 1:
        header = (
            [words for words in [comments[-1].lstrip("# ").split()] if len(words) == len(rows[0])] if comments else []
        )
        table.source.require_shape(len(rows) - 1, len(rows[0]))
        table.frame = join_parts(to_parts(iter(header + rows), table.source))
        table.rows = len(table.frame)
    return table
