"""Rows of cells to frames. It finds the header under any title, and drops no row but an empty one or that header."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd

from cutaway.engine.errors import AmbiguityError, CutawayError, listing
from cutaway.engine.inputs.schema import plain_name

if TYPE_CHECKING:
    from cutaway.engine.inputs.formats.tables import Source

T = TypeVar("T")
Row = list[str]
PART_ROWS = 1000
MOST_TITLE_ROWS = 30
_NUMBER = re.compile(r"\s*([-+−]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|-?inf|nan|na)\s*", re.IGNORECASE)


def in_parts(items: Iterable[T], size: int | None = None) -> Iterator[list[T]]:
    rest = iter(items)
    while part := list(islice(rest, size or PART_ROWS)):
        yield part


def to_parts(rows: Iterator[Row], source: Source) -> Iterator[pd.DataFrame]:
    """`rows` has no empty ones. Every cell stays the text that was typed."""
    if not (top := list(islice(rows, MOST_TITLE_ROWS))):
        return
    start = table_start(top, source.known)
    header = top[start] if _has_header(top[start:], source) else []
    if start:
        titles = listing(repr(" ".join(row).strip()) for row in top[:start])
        source.notes.append(f"Above the table in {source.name}, this was skipped: {titles}.")
    names, count = distinct_names(header or [""] * max(map(len, top[start:]))), 0
    # A short header may recur as data, and so may the 0, 1, 2 that pandas writes.
    repeated = header if filled(header) > 1 and not all(map(is_number, header[-2:])) else None
    for part in in_parts(row for row in chain(top[start + bool(header) :], rows) if row != repeated):
        for number, row in enumerate(part, count + 1):
            if filled(row[len(names) :]):
                raise CutawayError(
                    f"Row {number:,} of {source.name} has {len(row)} cells and the header has {len(names)}: "
                    f"{row[0][:40]!r}… Put double quotes around text that holds the separator, or set separator."
                )
        count += len(part)
        yield pd.DataFrame([(row + [""] * len(names))[: len(names)] for row in part], columns=names, dtype="str")
    first_cell = next(filter(str.strip, part[-1])) if count > 2 and len(names) > 1 else ""
    if plain_name(first_cell) in ("total", "totals", "grand_total", "sum"):
        source.ends_in_total = True
        source.notes.append(f"The last row of {source.name} reads {first_cell!r}, and was kept as data.")


def table_start(top: Sequence[Row], known: Collection[str]) -> int:
    """The first row that is as full as the table, or that opens with a number. Those above it are a title."""
    widths = Counter(map(filled, top))
    usual = max(widths, key=lambda width: (widths[width], width))
    is_full = [filled(row) >= max(min(2, usual), usual - 1) or is_number(next(filter(str.strip, row))) for row in top]
    start = is_full.index(True)
    # A title may be that full too, as "Exported by, Ops" is. A header of known names under it settles that.
    named = next((n for n, row in enumerate(top[: start + 6]) if count_known(row, known) > 1), start)
    is_header = count_known(top[start], known) and filled(top[start]) >= filled(top[named])
    return start if named > start and is_header else named


def count_known(row: Row, known: Collection[str]) -> int:
    return len({plain_name(cell) for cell in row[:100] if len(cell) < 80}.intersection(known))


def filled(row: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, row)))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def distinct_names(header: Sequence[str]) -> list[str]:
    """Names for unnamed columns, and a count after each repeated one: "text", "text (2)"."""
    names, counts = dict[str, None](), Counter[str]()
    for place, cell in enumerate(header, 1):
        name = base = cell.strip() or f"column {place}"
        while name in names:
            counts[base] += 1
            name = f"{base} ({counts[base] + 1})"
        names[name] = None
    return list(names)


def _has_header(rows: Sequence[Row], source: Source) -> bool:
    if (header := source.options.header) is not None or count_known(rows[0], source.known):
        return header is not False
    first, under = rows[0], list(zip(*rows[1:], strict=False))
    numbers = [unicodedata.normalize("NFKC", cell.strip()) for cell in first if is_number(cell)]
    words = [(cell, cells) for cell, cells in zip(first, under, strict=False) if cell.strip() and not is_number(cell)]
    if len(numbers) > 1 and numbers == [str(n) for n in range(len(numbers))] and not words:
        source.notes.append(f"The first row of {source.name} counts from 0, and was read as the header of pandas.")
        return True
    if any(all(map(is_number, cells)) for _, cells in words) and len(first) > 1:
        return True  # a word above numbers is their name
    is_sentence = [len(cell.split()) > 3 or bool(re.search(r"[?!.]\s*$", cell)) for cell, _ in words]
    if not numbers and not (len(first) <= 3 and any(is_sentence)):
        return True
    recurs = [re.sub(r"\d+", "", cell) in {re.sub(r"\d+", "", each) for each in cells} for cell, cells in words]
    if first[0].strip() and (any(is_sentence) or all(recurs)):
        source.notes.append(f"{source.name} has no header, so its first row was read as data.")
        return False
    steps = np.diff([int(cell) for cell in numbers if cell.isdecimal() and len(cell) < 10])
    if not first[0].strip() or (len(steps) == len(numbers) - 1 > 1 and steps.min() == steps.max() > 0):
        return True  # years, wavelengths or the like, at even steps
    problem = f"The first row of {source.name} ({listing(first, 4)}) could be a header or data."
    raise AmbiguityError(f"{problem} Set header to true or false.", "header", [True, False])
