"""The largest inputs that the readers take. Each is checked before the costly step."""

from pathlib import Path
from zipfile import ZipFile

from rich.filesize import decimal

from cutaway.engine.lab.errors import CutawayError

MOST_BYTES = 200_000_000  # of a file, and of what a compressed one unpacks to
MOST_ROWS = 1_000_000
MOST_CELLS = 50_000_000


def require_size(name: str, size: int, most: int = MOST_BYTES) -> None:
    if size > most:
        raise CutawayError(f"{name} holds {decimal(size)}, and the limit is {decimal(most)}. Split it into parts.")


def require_unpacked_size(path: Path, most: int = MOST_BYTES) -> None:
    """For a zip archive, such as a workbook or an .npz file."""
    with ZipFile(path) as archive:
        require_size(f"{path.name}, unpacked,", sum(part.file_size for part in archive.infolist()), most)


def require_shape(name: str, rows: int, columns: int = 1) -> None:
    if rows > MOST_ROWS:
        raise CutawayError(f"{name} has more than {MOST_ROWS:,} rows, the limit. Split it into parts.")
    if rows * columns > MOST_CELLS:
        raise CutawayError(f"{name} has more than {MOST_CELLS:,} cells, the limit. Split it into parts.")
