"""Excel and OpenDocument workbooks to rows of cells."""

import re
import zipfile
from pathlib import Path

from cutaway.engine.inputs.grids import Grid, filled
from cutaway.engine.inputs.limits import require_shape, require_small_zip
from cutaway.engine.lab.errors import CutawayError, first_line

# A cell with a value, past column Z or row 99,999. Nearer ones span too little to matter.
_FAR_CELL = re.compile(rb' r="(?=[A-Z]{2}|[A-Z]\d{6})([A-Z]+)(\d+)"[^>/]*>')
_CHUNK = 2**20


def read_sheets(path: Path) -> dict[str, Grid]:
    """Each visible sheet that holds anything, in order."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    try:
        if zipfile.is_zipfile(path):
            require_small_zip(path)
            _require_small_sheets(path)
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        grids = {}
        for name in names:
            sheet = book.get_sheet_by_name(name)
            require_shape(path.name, sheet.height - 1, sheet.width)
            rows = ([_as_typed(cell) for cell in row] for row in sheet.to_python() if row.count("") < len(row))
            grids[name] = [row for row in rows if filled(row)]
    except BaseException as error:  # a panic in the parser is no Exception
        is_fault = isinstance(error, Exception) or type(error).__name__ == "PanicException"
        if isinstance(error, CutawayError) or not is_fault:
            raise
        raise CutawayError(
            f"{path.name} cannot be opened as a workbook ({first_line(error)}). "
            "Unpack it or remove its password, or save the sheet as CSV."
        ) from error
    return {name: grid for name, grid in grids.items() if grid}


def _require_small_sheets(path: Path) -> None:
    """The parser fills the whole rectangle out to the furthest cell, and ends the process if it cannot."""
    with zipfile.ZipFile(path) as archive:
        for member in filter(re.compile(r"worksheets/[^/]+\.xml$").search, archive.namelist()):
            rows, letters, tail = 0, b"A", b""
            with archive.open(member) as sheet:
                while chunk := sheet.read(_CHUNK):
                    if cells := _FAR_CELL.findall(tail + chunk):
                        rows = max(rows, int(cells[-1][1]))
                        letters = max(letters, *{column for column, _ in cells}, key=_column_number)
                        name = f"{path.name}, out to cell {letters.decode()}{rows},"
                        require_shape(name, rows - 1, _column_number(letters))
                    tail = chunk[-200:]


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _as_typed(cell: object) -> str:
    """A workbook keeps every number as a float, so an id of 7 comes back as 7.0."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16 else str(cell)
