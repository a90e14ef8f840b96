"""Excel and OpenDocument workbooks to rows of cells."""

import zipfile
from pathlib import Path

from cutaway.engine.inputs.grids import Grid, filled
from cutaway.engine.inputs.limits import require_unpacked_size
from cutaway.engine.lab.errors import CutawayError, first_line


def read_sheets(path: Path) -> dict[str, Grid]:
    """Each visible sheet that holds anything, in order."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    try:
        if zipfile.is_zipfile(path):
            require_unpacked_size(path)
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        cells = {name: book.get_sheet_by_name(name).to_python() for name in names}
    except CutawayError:
        raise
    except Exception as error:
        raise CutawayError(
            f"{path.name} cannot be opened as a workbook ({first_line(error)}). "
            "Unpack it or remove its password, or save the sheet as CSV."
        ) from error
    typed = {name: [[_as_typed(cell) for cell in row] for row in rows] for name, rows in cells.items()}
    return {name: grid for name, rows in typed.items() if (grid := [row for row in rows if filled(row)])}


def _as_typed(cell: object) -> str:
    """A workbook keeps every number as a float, so an id of 7 comes back as 7.0."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16 else str(cell)
