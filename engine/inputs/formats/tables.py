"""The one table reader. Text files keep every cell as typed: "NA" and "007" are text."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.inputs.formats.decoding import decode
from cutaway.engine.inputs.formats.delimited import lines_of, split_delimited, split_text
from cutaway.engine.inputs.formats.grids import named_header, plain_name, to_frame
from cutaway.engine.inputs.formats.records import parse_json, records_to_frame
from cutaway.engine.inputs.formats.skimming import require_small_text
from cutaway.engine.inputs.formats.workbooks import read_sheets
from cutaway.engine.inputs.limits import require_shape, require_size
from cutaway.engine.references import locate

_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    name: str
    notes: list[str]  # what was guessed or left out, for the run's warnings

    def find(self, names: Collection[str], chosen: str | None = None, setting: str = "") -> str | None:
        """The column that the user chose, else the first of `names` that is here, in any case."""
        columns = list(self.frame.columns)
        if chosen in columns:
            return chosen
        for name in [plain_name(chosen)] if chosen else names:
            # A nested key counts by its last part too: "body.messages" is "messages".
            found = [c for c in columns if plain_name(c) == name]
            found = found or [c for c in columns if plain_name(c.rpartition(".")[2]) == name]
            found += [f"{c} (2)" for c in found if f"{c} (2)" in columns]
            if len(found) > 1:
                fix = f"Name one with {setting}." if setting else "Rename all but one."
                raise CutawayError(f"{self.name} has several columns like {name!r}: {listing(found)}. {fix}")
            if found:
                return found[0]
        if chosen:
            raise CutawayError(f"{self.name} has no column {chosen!r}. Choose from: {listing(columns, most=20)}.")
        return None


def read_table(source: str | os.PathLike[str], known: Collection[str] = ()) -> Table:
    """Read CSV, TSV, text, Excel, JSON, JSON Lines or Parquet.

    `known` are column names to expect. They show where the header is, and which sheet is meant.
    """
    path = file_at(source)
    notes: list[str] = []
    frame = _read(path, {plain_name(name) for name in known}, notes)
    if frame.empty:
        raise CutawayError(f"{path.name} holds no rows. Check that it is the right file.")
    return Table(frame, path.name, notes)


def read_tables(source: str | os.PathLike[str], known: Collection[str] = ()) -> dict[str, Table]:
    """Every sheet of a workbook that has rows, by name. Any other file is one table."""
    path, tables = file_at(source), {}
    for sheet, grid in (read_sheets(path) if opening_of(path) in _WORKBOOK_MARKS else {}).items():
        notes: list[str] = []
        frame = to_frame(grid, {plain_name(name) for name in known}, f"sheet {sheet}", notes)
        if not frame.empty:
            tables[sheet] = Table(frame, f"Sheet {sheet}", notes)
    return tables or {path.stem: read_table(path, known)}


def file_at(source: str | os.PathLike[str]) -> Path:
    path = locate(source)
    if not path.is_file():
        raise CutawayError(f"{path} is a folder. Name one file in it.")
    require_size(path.name, path.stat().st_size)
    return path


def read_text(path: Path, notes: list[str]) -> str:
    require_small_text(path)
    return decode(path.read_bytes(), path.name, notes)


def opening_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _read(path: Path, known: set[str], notes: list[str]) -> pd.DataFrame:
    # The contents decide, since a spreadsheet's ".xls" is often text, and a ".csv" a workbook.
    name, suffix, opening = path.name, path.suffix.lower(), opening_of(path)
    if opening == b"PAR1":
        from cutaway.engine.inputs.formats.parquet import read_parquet

        return read_parquet(path, notes)
    if opening in _WORKBOOK_MARKS:
        return _read_workbook(path, known, notes)
    if opening.startswith(b"\x1f\x8b"):
        raise CutawayError(f"{name} is compressed. Unpack it first.")

    text = read_text(path, notes)
    if suffix != ".txt" and text.startswith("```") and text.rstrip().endswith("\n```"):  # copied from a chat
        text = text.rstrip()[:-3].partition("\n")[2]
    if suffix in (".json", ".jsonl", ".ndjson"):
        return records_to_frame(parse_json(text, name), known, name, notes)
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        try:
            return records_to_frame(parse_json(text, name), known, name, notes)
        except CutawayError:
            pass  # only the first prompt looked like JSON
    if suffix in (".csv", ".tsv", ".tab", ".xls"):
        return to_frame(split_delimited(text, known, name), known, name, notes)
    if grid := split_text(text, known, name):
        return to_frame(grid, known, name, notes)
    lines = lines_of(text)
    require_shape(name, len(lines))
    return pd.DataFrame({"text": lines}, dtype="str")


def _read_workbook(path: Path, known: set[str], notes: list[str]) -> pd.DataFrame:
    sheets = read_sheets(path)
    if not sheets:
        return pd.DataFrame()
    likely = [name for name, grid in sheets.items() if named_header(grid, known) is not None]
    chosen = likely[0] if likely else max(sheets, key=lambda name: len(sheets[name]))
    if others := [name for name in sheets if name != chosen]:
        notes.append(f"Sheet {chosen!r} of {path.name} was read, and not: {listing(others)}.")
    return to_frame(sheets[chosen], known, path.name, notes)
