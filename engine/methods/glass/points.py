"""2-D points: the generated examples, and users' tables and arrays."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.formats.grids import plain_name
from cutaway.engine.inputs.formats.tables import Table
from cutaway.engine.inputs.schemas.samples import numeric_columns, opens_with_row_numbers, read_sample_table

_NOT_COORDINATES = "(.+_)?id|index|row|label|class|cluster|group|name|unnamed_0"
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
    table = read_sample_table(source, columns or ("x", "y"))
    frame, notes = table.frame, table.notes
    if columns:
        frame = pd.DataFrame({name: frame[table.find((), name)] for name in columns})
    elif frame.shape[1] > 2:
        frame = frame[[name for name in frame if not re.fullmatch(_NOT_COORDINATES, plain_name(name))]]
        if frame.shape[1] > 2 and plain_name(frame.columns[0]) not in ("x", "y") and opens_with_row_numbers(frame):
            frame = frame.iloc[:, 1:]
    numbers = numeric_columns(Table(frame, table.name, []), _LARGEST)
    if len(numeric := list(numbers)) != 2:
        found = counted(len(numeric), "numeric column") + f" ({listing(numeric)})" * bool(numeric)
        advice = "Choose two with the columns setting." if len(numeric) > 2 else "Give a row per point, with x and y."
        raise CutawayError(f"{table.name} has {found}, and the points must be 2-D. {advice}")
    if not columns and [plain_name(name) for name in numeric] == ["y", "x"]:
        numeric.reverse()
    if not columns and (unused := [name for name in table.frame if name not in numeric]):
        notes.append(f"The points are {listing(numeric)} of {table.name}. Not used: {listing(unused)}.")

    values, axes = numbers[numeric].to_numpy(), ["x", "y"] if numeric == ["column 1", "column 2"] else numeric
    whole = ~np.isnan(values).any(1)
    if not whole.any():
        raise CutawayError(f"No row of {table.name} has both coordinates. Give a row per point, with x and y.")
    if not whole.all():
        notes.append(f"Left out of {table.name}: {counted(int((~whole).sum()), 'row')} with a missing coordinate.")
    return Points(values[whole], axes, table.name, notes)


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
