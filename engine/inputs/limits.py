"""The largest inputs that the readers take. Each is checked before the costly step."""

from pathlib import Path
from zipfile import ZipFile

from rich.filesize import decimal

from cutaway.engine.context import visitor_limits
from cutaway.engine.errors import CutawayError

MOST_BYTES = 200_000_000  # of a file, and of what a compressed one unpacks to
MOST_ROWS = 1_000_000
MOST_COLUMNS = 300_000  # a column for each token of a large vocabulary
MOST_CELLS = 50_000_000
MOST_LEVELS = 100  # of lists and objects inside one another
MOST_ARRAY_BYTES = 2_000_000_000  # a thousand float32 rows over a vocabulary of 50,000 already pass a table's limit
_DEMO_UNPACKING = 10  # times the upload limit
_DEMO_COLUMNS = 500  # at the row limit; a shorter table may be wider


def require_size(name: str, size: int, most: int = MOST_BYTES) -> None:
    if size > most:
        raise CutawayError(f"{name} holds {decimal(size)}, and the limit is {decimal(most)}. Split it into parts.")


def require_unpacked_size(name: str, size: int, most: int = MOST_BYTES) -> None:
    if limits := visitor_limits():
        most = min(most, limits.upload_mb * _DEMO_UNPACKING * 10**6)
    require_size(f"{name}, unpacked,", size, most)


def require_small_zip(path: Path, most: int = MOST_BYTES) -> None:
    """For any zip archive, such as a workbook or an .npz file."""
    with ZipFile(path) as archive:
        require_unpacked_size(path.name, sum(part.file_size for part in archive.infolist()), most)


def require_shape(name: str, rows: int, columns: int = 1) -> None:
    most_rows, most_cells = MOST_ROWS, MOST_CELLS
    if limits := visitor_limits():
        most_rows, most_cells = min(most_rows, limits.rows), min(most_cells, limits.rows * _DEMO_COLUMNS)
    _require_few(name, rows, most_rows, "rows")
    _require_few(name, columns, MOST_COLUMNS, "columns")
    _require_few(name, rows * columns, most_cells, "cells")


def require_cells(name: str, cells: int) -> None:
    _require_few(name, cells, MOST_CELLS, "cells")


def require_depth(name: str, levels: int) -> None:
    if levels > MOST_LEVELS:
        raise CutawayError(f"{name} is nested more than {MOST_LEVELS} deep, the limit. Save it as flat records.")


def _require_few(name: str, count: int, most: int, things: str) -> None:
    if count > most:
        raise CutawayError(f"{name} has more than {most:,} {things}, the limit. Split it into parts.")
