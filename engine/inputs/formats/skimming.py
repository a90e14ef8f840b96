"""Counts a large text file's rows and cells from its bytes, so that one past a limit is refused before it is parsed.

Each count is a lower bound. The readers count again exactly, for a file that is too irregular to skim.
"""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cutaway.engine.inputs.formats.decoding import wide_encoding
from cutaway.engine.inputs.limits import MOST_CELLS, MOST_COLUMNS, require_cells, require_depth, require_shape

_CHUNK = 2**18  # fits the processor's cache
_JSON_OPENING = re.compile(rb'\s*(data: ?)?[\[\s]*(\{\s*"|\[\s*-?\d[-+\d.eE]*,)')
_SEPARATORS = b",;\t|"
_QUOTE, _COMMA = b'",'
_IS_BLANK = np.isin(np.arange(256), list(_SEPARATORS + b" \r\n"))
_NO_MARKS = bytes(set(range(256)) - set(b'[]{},"'))
_STEP = np.isin(np.arange(256), list(b"[{")).astype(np.int8) - np.isin(np.arange(256), list(b"]}"))


def require_small_text(path: Path) -> None:
    size = path.stat().st_size
    if size <= _CHUNK:
        return
    opening = next(_chunks(path), b"").removeprefix(codecs.BOM_UTF8)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or _JSON_OPENING.match(opening):
        is_lines = re.match(rb"\{[^\n]*\}\s*\n\{", opening)
        for rows in _json_lines(path) if is_lines else _json_items(path):
            require_shape(path.name, rows)
        return
    require_shape(path.name, 1, _first_line_cells(path))
    for rows in _text_rows(path):
        require_shape(path.name, rows - 1)
    for cells in _cells(path) if size > MOST_CELLS else ():
        require_cells(path.name, cells)


def _chunks(path: Path) -> Iterator[bytes]:
    """As UTF-8, or another encoding that leaves ASCII alone."""
    with path.open("rb") as file:
        encoding = wide_encoding(file.read(2000))
    if encoding:
        with path.open(encoding=encoding, errors="replace", newline="") as text:
            while part := text.read(_CHUNK):
                yield part.encode()
    else:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                yield chunk


def _first_line_cells(path: Path) -> int:
    counts = np.ones(len(_SEPARATORS), int)
    for chunk in _chunks(path):
        line = chunk.partition(b"\n")[0].partition(b"\r")[0]
        counts += [line.count(separator) for separator in _SEPARATORS]
        if len(line) < len(chunk) or counts.max() > MOST_COLUMNS:
            break
    return int(counts.max())


def _text_rows(path: Path) -> Iterator[int]:
    """The lines so far that hold something and do not end inside a quoted cell."""
    rows, quotes_before, last = 0, 0, b"\n"
    is_quoted, opened_well, last_ended_line = True, False, True
    for chunk in _chunks(path):
        codes, last = np.frombuffer(last + chunk, np.uint8), chunk[-1:]
        ends = np.flatnonzero((codes[1:] == 10) | (codes[1:] == 13)) + 1
        if last_ended_line:
            opened_well = not _IS_BLANK[chunk[0]]
        if is_quoted:
            quotes = np.flatnonzero(codes[1:] == _QUOTE) + 1
            before_opening = codes[quotes[quotes_before % 2 :: 2] - 1]
            if is_quoted := bool((_IS_BLANK[before_opening] | (before_opening == _QUOTE)).all()):
                ends = ends[(np.searchsorted(quotes, ends) + quotes_before) % 2 == 0]
                quotes_before += len(quotes)
            elif path.suffix.lower() != ".txt":  # past a stray quote, only a parser can tell where cells end
                return
        # A line is taken for empty if it opens and closes with a separator, as a spreadsheet's empty rows do.
        opens_well = np.append(opened_well, ~_IS_BLANK[codes.take(ends + 1, mode="clip")])
        rows += int(np.count_nonzero(opens_well[:-1] | ~_IS_BLANK[codes[ends - 1]]))
        opened_well, last_ended_line = opens_well[-1], len(chunk) in ends[-1:]
        yield rows


def _cells(path: Path) -> Iterator[int]:
    counts = np.zeros(len(_SEPARATORS), int)
    for chunk in _chunks(path):
        codes = np.frombuffer(chunk, np.uint8)
        counts += [np.count_nonzero(codes == separator) for separator in _SEPARATORS]
        yield int(counts.max())


def _json_lines(path: Path) -> Iterator[int]:
    rows, last = 0, b"\n"
    for chunk in _chunks(path):
        codes, last = np.frombuffer(last + chunk, np.uint8), chunk[-1:]
        yield (rows := rows + int(np.count_nonzero((codes[:-1] == 10) & (codes[1:] == ord("{")))))


def _json_items(path: Path) -> Iterator[int]:
    """The most items so far at the top level, or in one list or object on the two levels under it."""
    depth = values = quotes_before = 0
    commas, held = [0, 0], b""
    for chunk in _chunks(path):
        text = bytearray(held + chunk)
        codes = np.frombuffer(text, np.uint8)
        slashes = np.flatnonzero(codes == ord("\\"))
        # In a run of backslashes, every other one escapes the byte after it.
        run_starts = np.maximum.accumulate(np.where(np.diff(slashes, prepend=-2) > 1, slashes, 0))
        escaped = slashes[(slashes - run_starts) % 2 == 0] + 1
        codes[escaped[escaped < len(codes)]], held = 0, b"\\" * (len(codes) in escaped[-1:])
        marks = np.frombuffer(text.translate(None, _NO_MARKS), np.uint8)
        in_string = np.logical_xor.accumulate(np.append(quotes_before % 2 == 1, marks == _QUOTE))
        quotes_before, marks = int(in_string[-1]), marks.compress(~in_string[1:] & (marks != _QUOTE))
        if not len(marks):
            continue
        steps = _STEP.take(marks)
        depths = depth + steps.cumsum(dtype=np.int32)
        require_depth(path.name, int(depths.max()))
        depth, longest = int(depths[-1]), 0
        values += int(np.count_nonzero((steps > 0) & (depths == 1)))
        for level in (0, 1):
            here = steps.compress((depths == level + 1) & (steps >= 0))
            items = np.diff(np.flatnonzero(here), prepend=-1 - commas[level], append=len(here))
            commas[level], longest = int(items[-1]) - 1, max(longest, int(items.max()))
        yield max(values, longest)
