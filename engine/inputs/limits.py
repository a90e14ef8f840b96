"""The largest inputs that the readers take. Each is checked before the costly step."""

from pathlib import Path
from zipfile import ZipFile

from rich.filesize import decimal

from cutaway.engine.lab.demo import visitor_limits
from cutaway.engine.lab.errors import CutawayError

MOST_BYTES = 200_000_000  # of a file, and of what a compressed one unpacks to
MOST_ROWS = 1_000_000
MOST_CELLS = 50_000_000
_DEMO_UNPACKING = 10  # times the upload limit
_DEMO_COLUMNS = 500  # at the row limit; a shorter table may be wider


def require_size(name: str, size: int, most: int = MOST_BYTES) -> None:
    if size > most:
        raise CutawayError(f"{name} holds {decimal(size)}, and the limit is {decimal(most)}. Split it into parts.")


def require_unpacked_size(path: Path, most: int = MOST_BYTES) -> None:
    """For a zip archive, such as a workbook or an .npz file."""
    if limits := visitor_limits():
        most = min(most, limits.upload_mb * _DEMO_UNPACKING * 10**6)
    with ZipFile(path) as archive:
        require_size(f"{path.name}, unpacked,", sum(part.file_size for part in archive.infolist()), most)


def require_shape(name: str, rows: int, columns: int = 1) -> None:
    most_rows, most_cells = MOST_ROWS, MOST_CELLS
    if limits := visitor_limits():
        most_rows, most_cells = min(most_rows, limits.rows), min(most_cells, limits.rows * _DEMO_COLUMNS)
    if rows > most_rows:
        raise CutawayError(f"{name} has more than {most_rows:,} rows, the limit. Split it into parts.")
    if rows * columns > most_cells:
        raise CutawayError(f"{name} has more than {most_cells:,} cells, the limit. Split it into parts.")
