"""Rows of cells to a table: finds the header under any title, and drops what is empty."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.inputs.limits import require_shape

Grid = list[list[str]]
HEADER_SEARCH_ROWS = 30
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|-?inf|nan", re.IGNORECASE)


def plain_name(name: str) -> str:
    """A column's name without case, spaces or punctuation: " User-Prompt " is "user_prompt"."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def one_spelling(names: pd.Series) -> pd.Series:
    """Each name as it is first spelled, whatever its letter case and Unicode form in other rows."""
    return names.groupby(names.str.normalize("NFKC").str.casefold().to_numpy()).transform("first")


def filled(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def named_header(grid: Grid, known: Collection[str]) -> int | None:
    """The row near the top that holds the `known` column names, if one does."""
    top = grid[:HEADER_SEARCH_ROWS]
    found = [
        number
        for number, row in enumerate(top)
        for place, cell in enumerate(row)
        # A value that recurs down its column, such as a type that reads "text", is data.
        if len(cell) < 80
        and plain_name(cell) in known
        and (number == 0 or not any(other != row and other[place : place + 1] == [cell] for other in top))
    ]
    # A title may hold a known word too, but a header holds more, and is as full as the table under it.
    usual = _usual_width(grid)
    return max(found, key=lambda n: (found.count(n), filled(top[n]) >= usual, -n), default=None)


def to_frame(grid: Grid, known: Collection[str], name: str, notes: list[str]) -> pd.DataFrame:
    """Every cell stays the text that was typed. `grid` has no empty rows."""
    if not grid:
        return pd.DataFrame()
    require_shape(name, len(grid) - 1, max(map(len, grid)))
    header, rows = split_header(grid, known, name, notes)
    if any(header) and len(rows) > 2:
        rows = drop_total(rows, name, notes)
    frame = fit_rows(rows, len(header), name)
    used = [n for n, title in enumerate(header) if title.strip() or frame[n].str.strip().any()]
    return frame[used].set_axis(distinct_names([header[n] for n in used]), axis=1)


def split_header(grid: Grid, known: Collection[str], name: str, notes: list[str]) -> tuple[list[str], Grid]:
    """The header, which is empty cells if there is none, and the rows of data under it."""
    start = named_header(grid, known)
    if start is None:
        usual = _usual_width(grid)
        start = next(n for n, row in enumerate(grid) if filled(row) >= max(min(2, usual), usual - 1))
        has_header = not _is_data(grid[start]) or _names_numbers(grid[start], grid[start + 1 : start + 4])
    else:
        has_header = True
    if start:
        notes.append(f"{counted(start, 'line')} above the table in {name} {'was' if start == 1 else 'were'} skipped.")
    if not has_header:
        notes.append(f"{name} has no header, so its first row was read as data.")
        return [""] * max(map(len, grid[start:])), grid[start:]
    if grid[start] in (["0", "1"], ["0", "1", "2"]):  # this short, it may be data, and may recur as data
        notes.append(f"The first row of {name} counts from 0, and was read as the header that pandas writes.")
        return grid[start], grid[start + 1 :]
    rows = [row for row in grid[start + 1 :] if row != grid[start]]
    if len(rows) > 2 and _is_units(rows[0], rows[1]):
        notes.append(f"The row under the header of {name} holds units, and was skipped.")
        rows = rows[1:]
    return grid[start], rows


def drop_total(rows: Grid, name: str, notes: list[str]) -> Grid:
    if not _is_total(rows[-1]):
        return rows
    notes.append(f"The last row of {name} is a total, and was skipped.")
    return rows[:-1]


def fit_rows(rows: Grid, width: int, name: str, before: int = 0) -> pd.DataFrame:
    """Short rows are padded, and a long one is refused. `before` counts the rows that came earlier."""
    for number, row in enumerate(rows, before + 1):
        if len(row) > width and filled(row[width:]):
            raise CutawayError(
                f"Row {number:,} of {name} has {len(row)} cells and the header has {width}: {row[0][:40]!r}… "
                "Put double quotes around text that holds the separator."
            )
    return pd.DataFrame([row[:width] + [""] * (width - len(row)) for row in rows], columns=range(width), dtype="str")


def distinct_names(header: Sequence[str]) -> list[str]:
    """Names for unnamed columns, and a count after each repeated one: "text", "text (2)"."""
    names: dict[str, None] = {}
    counts: dict[str, int] = {}
    for place, cell in enumerate(header, 1):
        name = base = cell.strip() or f"column {place}"
        while name in names:
            counts[base] = counts.get(base, 1) + 1
            name = f"{base} ({counts[base]})"
        names[name] = None
    return list(names)


def _usual_width(grid: Grid) -> int:
    counts = Counter(filled(row) for row in grid[:200])
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _is_units(row: Sequence[str], below: Sequence[str]) -> bool:
    """Short words such as "kg" or "[-]", and only above numbers."""
    cells = [(cell.strip(), under.strip()) for cell, under in zip(row, below, strict=False) if cell.strip()]
    is_telling = len(cells) > 1 or (len(cells) == 1 and not row[0].strip())
    return is_telling and all(len(a) <= 10 and not _NUMBER.fullmatch(a) and _NUMBER.fullmatch(b) for a, b in cells)


def _names_numbers(row: Sequence[str], below: Grid) -> bool:
    """Words above a column of numbers are its name, however many they are."""
    columns = list(zip(*([_NUMBER.fullmatch(cell.strip()) for cell in each] for each in (row, *below)), strict=False))
    is_wide = len(columns) > 1  # or it may be a prompt, above prompts that are numbers
    return is_wide and len(below) > 1 and not any(top for top, *_ in columns) and any(all(rest) for _, *rest in columns)


def _is_total(row: Sequence[str]) -> bool:
    title, *cells = [cell.strip() for cell in row if cell.strip()]
    # A prompt may read "total" too, with a label beside it.
    is_telling = len(cells) > 1 or (len(row) > 2 and cells not in ([], ["0"], ["1"]) and _NUMBER.fullmatch(cells[0]))
    return plain_name(title) in ("total", "totals", "grand_total", "sum") and bool(is_telling) and _is_data(cells)


def _is_data(row: Sequence[str]) -> bool:
    """Numbers and sentences are not column names, but 0, 1, 2, … is how pandas names them."""
    cells = [cell.strip() for cell in row if cell.strip()]
    if len(cells) > 1 and cells == [str(n) for n in range(len(cells))]:
        return False
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    return 2 * numbers >= len(cells) or (len(cells) <= 3 and any(len(cell.split()) > 3 for cell in cells))
