"""Reads a large table a part at a time, if it is plain enough that the parts add up to what `read_table` gives."""

import csv
import os
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import TypeVar

import pandas as pd

from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.formats.delimited import plain_dialect
from cutaway.engine.inputs.formats.grids import (
    distinct_names,
    drop_total,
    filled,
    fit_rows,
    named_header,
    plain_name,
    split_header,
)
from cutaway.engine.inputs.formats.records import parse_json, rows_to_frame
from cutaway.engine.inputs.formats.skimming import require_small_text
from cutaway.engine.inputs.formats.tables import Table, file_at, opening_of
from cutaway.engine.inputs.limits import require_shape

T = TypeVar("T")
PART_ROWS = 1000
SMALL_BYTES = 1_000_000  # up to here a file is read whole
_HEAD_CHARACTERS = 1_000_000


class NotPlainError(Exception):
    """The file has to be read whole. Parts that came before are void."""


def read_parts(source: str | os.PathLike[str], known: Collection[str]) -> Iterator[Table]:
    """Parquet, and CSV, TSV or JSON Lines in UTF-8. The parts share one list of notes."""
    path, names, notes = file_at(source), {plain_name(name) for name in known}, list[str]()
    if opening_of(path) == b"PAR1":
        from cutaway.engine.inputs.formats.parquet import parquet_parts

        frames = parquet_parts(path, notes, PART_ROWS)
    elif path.stat().st_size <= SMALL_BYTES:
        raise NotPlainError
    elif path.suffix.lower() in (".csv", ".tsv"):
        require_small_text(path)
        frames = _delimited(path, names, notes)
    elif path.suffix.lower() in (".jsonl", ".ndjson"):
        require_small_text(path)
        frames = _json_lines(path, notes)
    else:
        raise NotPlainError
    rows = 0
    try:
        for frame in frames:
            rows += len(frame)
            require_shape(path.name, rows, len(frame.columns))
            if len(frame):
                yield Table(frame, path.name, notes)
    except (UnicodeDecodeError, csv.Error) as error:
        raise NotPlainError from error
    if not rows:
        raise NotPlainError


def in_parts(items: Iterable[T], size: int = PART_ROWS) -> Iterator[list[T]]:
    rest = iter(items)
    while part := list(islice(rest, size)):
        yield part


def _delimited(path: Path, known: set[str], notes: list[str]) -> Iterator[pd.DataFrame]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        dialect = plain_dialect(file.read(_HEAD_CHARACTERS), known)
        file.seek(0)
        if dialect is None:
            raise NotPlainError
        grids = in_parts(filter(filled, csv.reader(file, **dialect)))
        first = next(grids)
        if named_header(first, known) is None or len(first) < PART_ROWS:
            raise NotPlainError
        header, rows = split_header(first, known, path.name, notes)
        before = 0
        for grid, following in pairwise(chain([rows], grids, [[]])):
            body = [row for row in grid if row != header]
            body = body if following or not body else drop_total(body, path.name, notes)
            yield fit_rows(body, len(header), path.name, before).set_axis(distinct_names(header), axis=1)
            before += len(body)


def _json_lines(path: Path, notes: list[str]) -> Iterator[pd.DataFrame]:
    with path.open(encoding="utf-8-sig", newline="\n") as file:
        for number, lines in enumerate(in_parts(filter(str.strip, file))):
            try:
                values = parse_json("".join(lines), path.name)
            except CutawayError as error:  # read whole, it is reported with the right line
                raise NotPlainError from error
            if len(values) != len(lines) or (number == 0 and len(lines) == 1):
                raise NotPlainError
            yield rows_to_frame(values, path.name, notes)
