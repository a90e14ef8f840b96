"""A user's file to outputs: an array, a table with a row per output or per token, or a server's JSON."""

import io
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.inputs.formats.arrays import is_array_file, read_arrays
from cutaway.engine.inputs.formats.grids import plain_name
from cutaway.engine.inputs.formats.tables import Table, file_at, opening_of, read_table, read_text
from cutaway.engine.inputs.schemas.numbers import to_numbers
from cutaway.engine.methods.ellipse.outputs import Block, Outputs, from_array, split
from cutaway.engine.methods.ellipse.responses import read_responses
from cutaway.engine.references import locate

_VALUES = ("logprob", "logprobs", "log_prob", "log_probs", "logit", "logits")
_TOKEN_IDS = ("token_id", "token_ids", "ids", "indices")
_OUTPUT = ("output", "position", "step", "row", "id")


def read_outputs(source: str | os.PathLike[str]) -> Outputs:
    path = locate(source)
    if is_array_file(source):
        return _from_arrays(read_arrays(source), path.name)
    if text := _plain_text(path):
        if re.match(r"\s*(data:|[\[{])", text) and (outputs := read_responses(text, path.name)):
            return outputs
        if (matrix := _plain_matrix(text)) is not None:
            return from_array(matrix, path.name)
    table = read_table(source, (*_VALUES, *_TOKEN_IDS, *_OUTPUT, "token"))
    if _find(table, _TOKEN_IDS) and not _find(table, _VALUES):
        raise CutawayError(f"{table.name} has token ids and no values. Add a column named logprob or logit.")
    outputs = _from_long(table) if _find(table, _VALUES) else _from_wide(table)
    outputs.notes += table.notes
    return outputs


def _from_arrays(arrays: dict[str, np.ndarray], name: str) -> Outputs:
    ids = next((array for key, array in arrays.items() if plain_name(key) in _TOKEN_IDS), None)
    found = {key: array for key, array in arrays.items() if array is not ids and array.dtype.kind == "f"}
    named = [array for wanted in _VALUES for key, array in found.items() if plain_name(key) == wanted]
    if not found:
        raise CutawayError(f"{name} holds only whole numbers, such as token ids. Save logprobs or logits.")
    if len(found) > 1 and not named:
        raise CutawayError(f"{name} holds several arrays ({listing(found)}). Call the one to check `logprobs`.")
    values = (named or list(found.values()))[0]
    if ids is not None and (not ids.ndim or ids.shape not in (values.shape, values.shape[-1:])):
        raise CutawayError(f"{name} has values of shape {values.shape} and token ids of {ids.shape}. Make them agree.")
    return from_array(values, name, ids)


def _plain_text(path: Path) -> str:
    """Empty for anything else, which the table reader reads or explains."""
    is_binary = opening_of(file_at(path)).startswith((b"PAR1", b"PK", b"\xd0\xcf", b"\x1f\x8b"))
    return "" if is_binary else read_text(path, [])


def _plain_matrix(text: str) -> np.ndarray | None:
    """Bare numbers, as NumPy and pandas write them. The table reader is slow over 50,000 columns."""
    first, _, rest = text.lstrip().partition("\n")
    separator = next((mark for mark in "\t;," if mark in first), None)
    cells = [cell.strip() for cell in first.split(separator)]
    has_index = bool(cells) and cells[0] == ""
    has_header = cells[has_index:] == [str(n) for n in range(len(cells) - has_index)]
    has_floats = re.search("[.eE]", first)
    if len(cells) < 3 or not (body := rest if has_header else text).strip() or not (has_header or has_floats):
        return None
    try:
        matrix = np.loadtxt(io.StringIO(body), delimiter=separator, ndmin=2)
    except ValueError:
        return None
    if matrix.shape[1] != len(cells):
        return None
    is_header = np.array_equal(matrix[0], np.arange(len(cells)))  # as a spreadsheet saves one: 0.0, 1.0, …
    return matrix[int(is_header) :, int(has_index) :]


def _from_long(table: Table) -> Outputs:
    """A row for each token of each output. A column of lists, one for each output, is taken too."""
    frame, column = table.frame, table.find(_VALUES)
    if str(frame[column].iloc[0]).startswith("["):
        return _from_lists(table, frame[column])
    values = _numbers(table, [column])[:, 0]
    id_column, name_column, output = table.find(_TOKEN_IDS), table.find(["token"]), table.find(_OUTPUT)
    ids = None
    if id_column or not name_column:
        ids = _numbers(table, [id_column])[:, 0] if id_column else _numbered(frame, output)
        ids = ids.astype(np.int64) if (np.abs(ids) < 2**31).all() and (ids == ids.round()).all() else ids
    groups = frame.groupby(output, sort=False, dropna=False).indices if output else {"1": np.arange(len(frame))}
    ordered = sorted(groups.items(), key=lambda group: group[1][0])
    blocks: list[Block] = []
    for number, (_, rows) in enumerate(ordered):
        names = frame[name_column].iloc[rows].astype(str).tolist() if ids is None else None
        blocks += split(np.array([number]), values[rows][None], table.name, None if ids is None else ids[rows], names)
    return Outputs(table.name, blocks, {"id": [str(label) for label, _ in ordered]} if output else {})


def _numbered(frame: pd.DataFrame, output: str | None) -> np.ndarray:
    return frame.groupby(output, dropna=False).cumcount().to_numpy() if output else np.arange(len(frame))


def _from_lists(table: Table, cells: pd.Series) -> Outputs:
    try:
        values = np.array([cell.strip("[] ").replace('"', "").split(",") for cell in cells], float)
    except ValueError:
        raise CutawayError(
            f"The lists in column {cells.name!r} of {table.name} differ in length or hold something other than "
            "numbers. Give every output a value for each token."
        ) from None
    return _with_ids(from_array(values, table.name), table)


def _from_wide(table: Table) -> Outputs:
    """A row for each output. Numbered columns are token ids; others are taken in order."""
    columns = [name for name in table.frame if plain_name(name) not in (*_OUTPUT, "text", "prompt", "token")]
    ids = None
    if len(numbered := [name for name in columns if re.fullmatch(r"[0-9]{1,9}", name)]) > len(columns) / 2:
        columns, ids = numbered, np.array([int(name) for name in numbered])
        ids = None if np.array_equal(ids, np.arange(len(ids))) else ids
    return _with_ids(from_array(_numbers(table, columns), table.name, ids), table)


def _with_ids(outputs: Outputs, table: Table) -> Outputs:
    if column := _find(table, _OUTPUT):
        outputs.columns["id"] = table.frame[column].astype(str).tolist()
    return outputs


def _find(table: Table, names: tuple[str, ...]) -> str | None:
    """`Table.find`, without a search through a vocabulary's worth of numbered columns."""
    unnumbered = [name for name in table.frame.columns if not name[-1:].isdigit()]
    return Table(table.frame[unnumbered], table.name, []).find(names)


def _numbers(table: Table, columns: list[Any]) -> np.ndarray:
    if all(dtype.kind == "f" for dtype in set(table.frame.dtypes[columns])):
        return table.frame[columns].to_numpy(float)
    values, is_text = (part.to_numpy() for part in to_numbers(table.frame[columns], table.name))
    if is_text.any():
        row, place = np.argwhere(is_text)[0]
        raise CutawayError(
            f"Row {row + 1:,} of {table.name} holds {str(table.frame[columns[place]].iloc[row])[:40]!r} in column "
            f"{columns[place][:40]!r}, where a number belongs. Give a row of numbers for each output, "
            "or the columns output, token_id and logprob."
        )
    return values
