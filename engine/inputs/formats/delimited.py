"""CSV, TSV and plain text to rows of cells. CleverCSV finds the separator."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from itertools import count as count_from
from typing import TYPE_CHECKING, Any

import pandas as pd

from cutaway.engine.errors import AmbiguityError
from cutaway.engine.inputs.formats.rows import (
    MOST_TITLE_ROWS,
    Row,
    count_known,
    in_parts,
    is_number,
    table_start,
    to_parts,
)
from cutaway.engine.inputs.limits import MOST_BYTES, MOST_COLUMNS

if TYPE_CHECKING:
    from cutaway.engine.inputs.formats.tables import Source

_SEPARATORS = ",;\t|"
_ONE_COLUMN = "\x1f"
_SAMPLE_CHARACTERS = 20_000
csv.field_size_limit(max(csv.field_size_limit(), MOST_BYTES))


def delimited_parts(source: Source, *, may_be_lines: bool) -> Iterator[pd.DataFrame]:
    """With `may_be_lines`, a file that does not open with a header or with numbers has a text on each line."""
    head = list(islice(source.lines(), 100))
    declared = re.fullmatch(r'"?sep=(.)"?\s*', "".join(head[:1]), re.IGNORECASE)
    head, lines = head[bool(declared) :], islice(source.lines(), bool(declared), None)
    if not any(map(str.strip, head)):
        head = list(islice(filter(str.strip, source.lines()), 100))
    given = source.options.separator or (declared and declared[1])
    dialect = _dialect(head, {"tab": "\t", "space": " ", "none": _ONE_COLUMN}.get(given or "", given), source)
    top = list(islice(_rows(head, dialect | {"strict": False}, source), MOST_TITLE_ROWS))
    if top and not given and not _is_table(top, dialect["delimiter"], source, may_be_lines):
        dialect, top = _dialect(head, _ONE_COLUMN, source), [[line.strip()] for line in head if line.strip()]
    source.separator = dialect["delimiter"]
    if top:
        _require_few_rows(source, dialect, top)
    if source.separator != _ONE_COLUMN:
        return to_parts(_rows(lines, dialect, source), source)
    rows = ([line.rstrip("\r\n")] for line in lines if line.strip()) if may_be_lines else _rows(lines, dialect, source)
    # In one column, only an empty line tells a title from the first text.
    titled = re.match(r"\s*(.+)(\n){2,}(.+)\n(?!\n)", "".join(line.rstrip("\r\n") + "\n" for line in head[:9]))
    if titled and count_known([titled[3]], source.known) and not count_known([titled[1]], source.known):
        source.notes.append(f"Above the table in {source.name}, this was skipped: {next(rows)[0][:60]!r}.")
    elif may_be_lines and not source.options.header and not (top and count_known(top[0], source.known)):
        return (pd.DataFrame(part, columns=["text"], dtype="str") for part in in_parts(rows))
    return to_parts(rows, source)


def _dialect(head: list[str], separator: str | None, source: Source) -> dict[str, Any]:
    import clevercsv

    # A decimal comma beside a semicolon or a tab would count as a separator.
    sample = re.sub(r"(?<=[;\t])(-?\d+),(?=\d)|(?<=\d),(\d+)(?=[;\t])", r"\1.\2", "".join(x[:2000] for x in head))
    named = next((line for line in head if count_known(re.split("[,;\t|]", line[:2000]), source.known) > 1), sample)
    possible = [separator] if separator else [each for each in _SEPARATORS if each in named]
    found = (
        clevercsv.Detector().detect(sample[:_SAMPLE_CHARACTERS].replace("\0", ""), delimiters=possible)
        if possible
        else None
    )
    separator = separator or (found and found.delimiter) or (possible[0] if len(possible) == 1 else _ONE_COLUMN)
    is_padded = separator == " " or all(
        re.match(f"[^{separator}]*({re.escape(separator)} [^{separator}]*)*$", x) for x in head
    )
    dialect: dict[str, Any] = {"delimiter": separator, "strict": True, "skipinitialspace": is_padded}
    if source.options.quoting is False:
        return dialect | {"quoting": csv.QUOTE_NONE}
    try:
        list(csv.reader(chain(head, ['"']), **dialect))  # the extra quote closes a cell that the sample cuts
    except csv.Error as error:
        if "expected after" in str(error) and found and found.escapechar == "\\":
            dialect |= {"escapechar": "\\", "doublequote": False}
        elif "expected after" in str(error) and separator not in ",;" and not source.options.quoting:
            dialect["quoting"] = csv.QUOTE_NONE  # such files are often written with no quoting at all
    return dialect


def _is_table(top: list[Row], separator: str, source: Source, may_be_lines: bool) -> bool:
    """Whether the separator parts columns, or only stands inside the texts of a single one."""
    start = table_start(top, source.known)
    first, body = top[start], top[start:]
    is_names = all(len(cell.split()) <= 3 and not re.search(r"[?!]|\.\s*$", cell) for cell in first)
    known = count_known(first, source.known)
    if len(first) == 1 or (known < 2 and len(top[0]) == 1 and count_known(top[0], source.known)):
        return False
    is_even = 4 * sum(len(row) == len(first) for row in body) >= 3 * len(body)
    if known and is_names and (is_even or not may_be_lines):
        return True
    is_numeric = any(all(map(is_number, cells)) for cells in zip(*body[1:] or body, strict=False))
    lines = [line for line in islice(source.lines(), MOST_TITLE_ROWS) if separator in line]
    is_prose = separator == "," and not is_numeric and all(re.search(r"[^\W\d], [^\W\d]", line) for line in lines)
    if is_prose or (not is_even and not is_numeric):
        return False
    if separator == "," and start == 1 and len(first) == 2 and all(c.strip("-").isdigit() for row in body for c in row):
        problem = f"{source.name} could be one column with decimal commas, or two columns under a title."
        raise AmbiguityError(f"{problem} Set separator to none or to a comma.", "separator", ["none", ","])
    return not may_be_lines or (is_even and len(body) > 1 and all(re.fullmatch(r"[\w.,+-]*", cell) for cell in first))


def _rows(lines: Iterable[str], dialect: dict[str, Any], source: Source) -> Iterator[Row]:
    def checked(line: str) -> str:  # before a long line becomes a list that takes gigabytes
        source.require_shape(1, line.count(separator))
        return line

    separator, line = dialect["delimiter"], 0
    reader = csv.reader((checked(each) if len(each) > MOST_COLUMNS else each for each in lines), **dialect)
    try:
        for row in reader:
            spanned, line = reader.line_num - line, reader.line_num
            if spanned > 1 and separator in "\t|" and source.options.quoting is None:
                _require_no_merge(row, separator, f"line {line - spanned + 1:,} of {source.name}")
            if any(map(str.strip, row)):
                yield [row[0].lstrip("\ufeff"), *row[1:]] if row[0][:1] == "\ufeff" else row
    except csv.Error:
        raise AmbiguityError(
            f"A double quote in the row at line {line + 1:,} of {source.name} is not closed where its cell ends. "
            'Close it, and write a quote inside a cell as "". If quotes are plain text here, set quoting to false.',
            "quoting",
            [False],
        ) from None


def _require_no_merge(row: Row, separator: str, where: str) -> None:
    if len(row) > 1 and all(line.count(separator) == len(row) - 1 for line in separator.join(row).splitlines()):
        problem = f"The double quote at {where} could open one cell of several lines, or be text in a row of its own."
        raise AmbiguityError(f"{problem} Set quoting to true or false.", "quoting", [True, False])


def _require_few_rows(source: Source, dialect: dict[str, Any], top: list[Row]) -> None:
    """Arrow counts rows ten times as fast as they can be made text. The count is never too high."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    if source.path.stat().st_size < 10**6:
        return
    start = table_start(top, source.known)
    names, count, skipped = (
        [str(place) for place in range(len(top[start]))],
        -start - is_number(top[start][0]),
        count_from(),
    )
    reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=2**22, column_names=names, encoding=source.encoding)
    quote = dialect.get("quoting") != csv.QUOTE_NONE and dialect["delimiter"] != _ONE_COLUMN and '"'
    parsing = pyarrow.csv.ParseOptions(delimiter=dialect["delimiter"], quote_char=quote, newlines_in_values=True)
    parsing.invalid_row_handler = lambda _: "skip" if next(skipped) < 1000 else "error"
    first = pyarrow.csv.ConvertOptions(include_columns=["0"], column_types={"0": pa.binary()})
    repeated = b"" if is_number(top[start][0]) else top[start][0].encode()  # a header's first cell
    with suppress(pa.ArrowException), pyarrow.csv.open_csv(source.path, reading, parsing, first) as batches:
        for batch in batches:
            is_data = pc.and_(pc.not_equal(batch[0], b""), pc.not_equal(batch[0], repeated))
            source.require_shape(count := count + is_data.true_count, len(names))
