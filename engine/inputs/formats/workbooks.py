"""Excel and OpenDocument workbooks to rows of cells."""

import zipfile
from pathlib import Path

from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.inputs.formats.isolated import parse_apart
from cutaway.engine.inputs.formats.rows import MOST_TITLE_ROWS, Row, filled
from cutaway.engine.inputs.limits import MOST_CELLS, require_shape, require_small_zip

_BYTES_PER_CELL = 32  # the parser fills the whole rectangle out to the furthest value


def sheets_of(path: Path) -> dict[str, list[Row]]:
    """Each visible sheet that holds anything, in order."""
    try:
        if zipfile.is_zipfile(path):
            require_small_zip(path)
        sheets = parse_apart("workbook", path, _BYTES_PER_CELL * MOST_CELLS)
    except MemoryError:
        raise CutawayError(
            f"{path.name} is damaged, or reaches past the limit of {MOST_CELLS:,} cells. "
            "Clear any stray cell far from the table, or save the sheet as CSV."
        ) from None
    except (ValueError, zipfile.BadZipFile, NotImplementedError) as error:
        raise CutawayError(
            f"{path.name} cannot be opened as a workbook ({first_line(error)}). "
            "Unpack it or remove its password, or save the sheet as CSV."
        ) from error
    for rows in sheets.values():
        require_shape(path.name, len(rows) - MOST_TITLE_ROWS)
    typed = {name: [[_as_typed(cell) for cell in row] for row in rows] for name, rows in sheets.items()}
    return {name: kept for name, rows in typed.items() if (kept := list(filter(filled, rows)))}


def _as_typed(cell: object) -> str:
    """A workbook keeps every number as a float, so an id of 7 comes back as 7.0."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16 else str(cell)
