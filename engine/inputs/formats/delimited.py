"""CSV, TSV and plain text to rows of cells, whatever the separator."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from itertools import islice
from typing import Any

from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.formats.grids import Grid, filled, named_header, plain_name
from cutaway.engine.inputs.limits import MOST_BYTES, MOST_ROWS

_SEPARATORS = "\t;|,"  # ties go to the first: "1,5;2,5" is two numbers with decimal commas
_ONE_COLUMN = "\x1f"
_SAMPLE_ROWS = 200
csv.field_size_limit(max(csv.field_size_limit(), MOST_BYTES))


def split_delimited(text: str, known: Collection[str], name: str) -> Grid:
    if declared := re.match(r'"?sep=(.)"?[ \t]*(\r\n|\r|\n)', text, re.IGNORECASE):
        return _split(text[declared.end() :], declared[1], known, name)
    return _split(text, _by_header(text, known) or _by_shape(text), known, name)


def split_text(text: str, known: Collection[str], name: str) -> Grid | None:
    """A .txt file's cells if it opens with a header, else None: its lines are then the rows."""
    separator = _by_header(text, known)
    if separator:
        sample = _sample(text, separator)
        at = named_header(sample, known) or 0
        # A prompt may hold a known word between commas too, but it holds more than names.
        is_names = all(len(cell.split()) <= 2 and not re.search(r"[?!]|\.\s*$", cell) for cell in sample[at])
        fits = [len(row) == len(sample[at]) for row in sample[at:]]
        if is_names and 2 * sum(fits) > len(fits) and (at == 0 or separator != _ONE_COLUMN):
            lines = [[line] for line in lines_of(text)]
            return lines if separator == _ONE_COLUMN else _split(text, separator, known, name)
    separator = _by_shape(text)
    sample = _sample(text, separator)
    is_even = len(sample) > 1 and len({len(row) for row in sample}) == 1
    if separator != _ONE_COLUMN and is_even and all(re.fullmatch(r"[\w.,+-]*", cell) for cell in sample[0]):
        return _split(text, separator, known, name)
    return None


def plain_dialect(head: str, known: Collection[str]) -> dict[str, Any] | None:
    """For csv.reader, from the opening of a file whose header has known names. None if it takes more to tell."""
    separator = None if re.match(r'\s*(```|[\[{]|"?sep=)', head, re.IGNORECASE) else _by_header(head, known)
    return _dialect(head, separator, known) if separator else None


def lines_of(text: str) -> list[str]:
    # str.splitlines() would also break at form feeds and Unicode separators inside a prompt.
    return [line for line in re.split(r"\r\n|\r|\n", text, maxsplit=2 * MOST_ROWS + 1) if line.strip()]


def _by_header(text: str, known: Collection[str]) -> str | None:
    """The separator that shows a known column name soonest, in the widest row."""
    found = []
    for separator in _SEPARATORS + _ONE_COLUMN:
        sample = _sample(text, separator)
        at = named_header(sample, known)
        if at is not None and (len(sample[at]) > 1 or separator == _ONE_COLUMN):
            names = sum(plain_name(cell) in known for cell in sample[at])
            alone = separator == _ONE_COLUMN
            found.append((-names, at, alone, -len(sample[at]), separator))
    return min(found)[-1] if found else None


def _by_shape(text: str) -> str:
    """The separator that gives most rows the same number of cells."""
    best, best_share = _ONE_COLUMN, 0.6
    for separator in _SEPARATORS:
        sample = _sample(text, separator)
        widths = Counter(len(row) for row in sample if len(row) > 1)
        if not widths:
            continue
        width, rows = widths.most_common(1)[0]
        start = next(n for n, row in enumerate(sample) if len(row) == width)
        share = rows / (len(sample) - min(start, 3, rows - 1))  # a title does not count against it
        # In prose every comma is followed by a space.
        is_prose = separator == "," and all(
            cell.startswith(" ") and len(row[0].split()) + len(cell.split()) > 2 for row in sample for cell in row[1:]
        )
        if share > best_share and not is_prose:
            best, best_share = separator, share
    return best


def _sample(text: str, separator: str) -> Grid:
    rows = csv.reader(io.StringIO(text[:4_000_000], newline=""), delimiter=separator)
    return [row for row in islice(rows, _SAMPLE_ROWS) if filled(row)]


def _dialect(text: str, separator: str, known: Collection[str]) -> dict[str, Any]:
    sample = _sample(text, separator) or [[]]
    header = sample[named_header(sample, known) or 0]
    padded = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    return {"delimiter": separator, "skipinitialspace": padded, "strict": True}


def _split(text: str, separator: str, known: Collection[str], name: str) -> Grid:
    dialect = _dialect(text, separator, known)
    styles: list[dict[str, Any]] = [{}]
    if '\\"' in text:
        styles.append({"escapechar": "\\", "doublequote": False})
    if separator in "\t|" + _ONE_COLUMN:  # such files are often written with no quoting at all
        styles.append({"quoting": csv.QUOTE_NONE})
    broken_at = []
    for style in styles:
        reader = csv.reader(io.StringIO(text, newline=""), **dialect, **style)
        grid: Grid = []
        line = 0
        try:
            for row in reader:
                line = reader.line_num
                if filled(row):
                    grid.append(row)
                if len(grid) > MOST_ROWS + 1:
                    break
            return grid
        except csv.Error:
            broken_at.append(line + 1)
    raise CutawayError(
        f"A double quote in the row at line {broken_at[0]:,} of {name} is not closed where its cell ends. "
        'Close it, and write a quote inside a cell as "".'
    )
