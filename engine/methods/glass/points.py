"""2-D points: the generated examples, and users' tables and arrays."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cutaway.engine.inputs.arrays import is_array_file, read_arrays
from cutaway.engine.inputs.grids import distinct_names, plain_name
from cutaway.engine.inputs.limits import require_shape
from cutaway.engine.inputs.numbers import to_numbers
from cutaway.engine.inputs.tables import Table, read_table
from cutaway.engine.lab.errors import CutawayError, counted, listing
from cutaway.engine.lab.references import locate

_NOT_COORDINATES = ("id", "index", "row", "label", "class", "cluster", "group", "name", "unnamed_0")
_LARGEST = 1e30  # past this, samples would not fit a figure's float32


@dataclass(frozen=True)
class Points:
    values: np.ndarray  # (points, 2)
    axes: list[str]
    name: str
    notes: list[str]


def example_points(name: str) -> Points:
    along = np.linspace(0, 1, 150)
    if name == "moons":
        arc = np.stack([np.cos(np.pi * along), np.sin(np.pi * along)], 1)
        values = np.concatenate([arc, [1, 0.5] - arc])
    elif name == "spiral":
        turn = np.pi * np.sqrt(np.linspace(0.25, 16, 300))
        values = np.stack([turn * np.cos(turn), turn * np.sin(turn)], 1) / 6
    else:
        cells = np.indices((28, 28)).reshape(2, -1).T
        values = (cells[(cells // 7).sum(1) % 2 == 0] + 0.5) / 7 - 2
    return Points(values, ["x", "y"], name, [])


def read_points(source: str, columns: Sequence[str] | None = None) -> Points:
    """Two numeric columns. Text, id and label columns are passed over; a third coordinate is refused."""
    path = locate(source)
    table = _read_array(path) if is_array_file(path) else read_table(path, columns or ("x", "y"))
    frame, notes = table.frame, table.notes
    if frame.shape[1] == 1:
        frame = _split_at_spaces(frame)
    if columns:
        frame = pd.DataFrame({name: frame[table.find((), name)] for name in columns})
    elif frame.shape[1] > 2:
        frame = frame[[name for name in frame if not _is_identifier(frame[name], name == frame.columns[0])]]
    numbers, other_text = to_numbers(frame, table.name)
    numeric = [name for name in numbers if numbers[name].notna().sum() > other_text[name].sum()]
    if len(numeric) != 2:
        found = counted(len(numeric), "numeric column") + f" ({listing(numeric)})" * bool(numeric)
        advice = "Choose two with the columns setting." if len(numeric) > 2 else "Give a row per point, with x and y."
        raise CutawayError(f"{table.name} has {found}, and the points must be 2-D. {advice}")
    if not columns and [plain_name(name) for name in numeric] == ["y", "x"]:
        numeric.reverse()
    if not columns and (unused := [name for name in table.frame if name not in numeric]):
        notes.append(f"The points are {listing(numeric)} of {table.name}. Not used: {listing(unused)}.")

    values = numbers[numeric].to_numpy()
    if len(bad := np.argwhere(other_text[numeric].to_numpy() | (np.abs(values) > _LARGEST))):
        row, name = int(bad[0, 0]), numeric[bad[0, 1]]
        raise CutawayError(
            f"Row {row + 1:,} of {table.name} has {str(frame[name].iloc[row])[:40]!r} under {name[:40]!r}, "
            f"which is not a number within ±{_LARGEST:g}. Correct or remove it."
        )
    whole = ~np.isnan(values).any(1)
    if not whole.any():
        raise CutawayError(f"No row of {table.name} has both coordinates. Give a row per point, with x and y.")
    if not whole.all():
        notes.append(f"Left out of {table.name}: {counted(int((~whole).sum()), 'row')} with a missing coordinate.")
    return Points(values[whole], numeric, table.name, notes)


def merge_points(values: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, float]:
    """At most `most` centres, their counts, and the variance lost: points that share a grid cell become their mean."""
    distinct, counts = np.unique(values[:, 0] + 1j * values[:, 1], return_counts=True)  # rows sort 9 × as slowly
    if len(distinct) <= most:
        return np.stack([distinct.real, distinct.imag], 1), counts, 0.0
    shifted = values - values.min(0)

    def cells(side: float) -> np.ndarray:
        place = (shifted / side).astype(np.int64)
        return place[:, 0] << 32 | place[:, 1]

    coarse = 2 * shifted.max()
    fine = coarse / 1e6
    for _ in range(12):
        middle = np.sqrt(fine * coarse)
        fine, coarse = (middle, coarse) if len(pd.unique(cells(middle))) > most else (fine, middle)
    _, cell, counts = np.unique(cells(coarse), return_inverse=True, return_counts=True)
    centres = np.stack([np.bincount(cell, axis) for axis in values.T], 1) / counts[:, None]
    return centres, counts, float(np.square(values - centres[cell]).mean())


def _split_at_spaces(frame: pd.DataFrame) -> pd.DataFrame:
    """NumPy's savetxt parts numbers by spaces, which the table reader takes for one column of text."""
    lines = frame.iloc[:, 0].astype(str).str.strip()
    lines = lines[(lines != "") & ~lines.str.startswith("#")]
    if not lines.iloc[1:].str.fullmatch(r"[-+.\deE]+([ \t]+[-+.\deE]+){1,9}").all() or len(lines) < 2:
        return frame
    cells = lines.str.split(expand=True, n=9).fillna("")
    has_header = not re.match(r"[-+.\d]", lines.iloc[0])
    names = distinct_names(cells.iloc[0].tolist() if has_header else [""] * cells.shape[1])
    return cells.iloc[int(has_header) :].set_axis(names, axis=1)


def _is_identifier(column: pd.Series, is_first: bool) -> bool:
    """By its name, or as the unnamed row numbers that pandas and R write first."""
    name = plain_name(str(column.name))
    if name in _NOT_COORDINATES or name.endswith("_id"):
        return True
    is_unnamed = is_first and name == "column_1" and not pd.api.types.is_float_dtype(column)
    return is_unnamed and column.is_unique and bool(column.astype(str).str.fullmatch(r"\d+").all())


def _read_array(path: Path) -> Table:
    values, *others = read_arrays(path).values()
    if others:
        raise CutawayError(f"{path.name} holds {len(others) + 1} arrays. Save the points alone, shaped (points, 2).")
    if values.ndim != 2 or values.shape[1] != 2:
        raise CutawayError(
            f"{path.name} holds an array of shape {values.shape}, and the points must be 2-D. "
            "Give numbers of shape (points, 2)."
        )
    require_shape(path.name, len(values))
    return Table(pd.DataFrame(np.array(values, float), columns=["x", "y"]), path.name, [])
