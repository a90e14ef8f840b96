"""Excel and OpenDocument workbooks to rows of cells."""

import re
import zipfile
from pathlib import Path

from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.inputs.formats.grids import Grid, filled
from cutaway.engine.inputs.limits import require_shape, require_small_zip

_WIDE_CELL = re.compile(rb' r="([A-Z][A-Z]+)\d+"[^>/]*>')  # with a value, past column Z
_ROW_NUMBER = re.compile(rb' r="[A-Z]*(\d+)"')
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
                    text, tail = tail + chunk, chunk[-200:]
                    letters = max([letters, *set(_WIDE_CELL.findall(text))], key=_column_number)
                    last_value = max(text.rfind(b"v>"), text.rfind(b"is>"))
                    if place := _ROW_NUMBER.match(text, text.rfind(b' r="', 0, max(last_value, 0))):
                        rows = int(place[1])
                    require_shape(f"{path.name}, out to row {rows:,},", rows - 1, _column_number(letters))


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _as_typed(cell: object) -> str:
    """A workbook keeps every number as a float, so an id of 7 comes back as 7.0."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16 else str(cell)
