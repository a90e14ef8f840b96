"""Tables and notes in a terminal."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from cutaway.engine.text import as_text

_WIDEST_CELL = 60


def print_table(header: Sequence[str], rows: Iterable[Iterable[Any]], *, cut: bool = True) -> None:
    cells = [[printable(as_text(cell)) for cell in row] for row in (header, *rows)]
    if cut:
        cells = [[c if len(c) <= _WIDEST_CELL else c[: _WIDEST_CELL - 1] + "…" for c in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {printable(note)}", file=sys.stderr)


def printable(text: str) -> str:
    """A stored prompt must not be able to send the terminal an escape code."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
