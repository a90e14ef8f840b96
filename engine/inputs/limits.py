"""The largest inputs that the readers take. Each is checked before the costly step."""

from pathlib import Path
from typing import Any
from zipfile import ZipFile

from rich.filesize import decimal

from cutaway.engine.context import visitor_limits
from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.schema import ANY_TABLE, Schema

MOST_BYTES = 200_000_000  # of a file, and of what a compressed one unpacks to
MOST_ROWS = 1_000_000
MOST_COLUMNS = 300_000  # a column for each token of a large vocabulary
MOST_CELLS = 50_000_000
MOST_ARRAY_BYTES = 2_000_000_000  # a thousand float32 rows over a vocabulary of 50,000 already pass a table's limit
_DEMO_UNPACKING = 10  # times the upload limit
_DEMO_COLUMNS = 500  # at the row limit; a shorter table may be wider


def require_size(name: str, size: int, most: int = MOST_BYTES) -> None:
    if size > most:
        raise CutawayError(f"{name} holds {decimal(size)}, and the limit is {decimal(most)}. Split it into parts.")


def unpacked_limit(most: int = MOST_BYTES) -> int:
    limits = visitor_limits()
    return min(most, limits.upload_mb * _DEMO_UNPACKING * 10**6) if limits else most


def require_unpacked_size(name: str, size: int, most: int = MOST_BYTES) -> None:
    require_size(f"{name}, unpacked,", size, unpacked_limit(most))


def require_small_zip(path: Path, most: int = MOST_BYTES) -> None:
    """For any zip archive, such as a workbook or an .npz file."""
    with ZipFile(path) as archive:
        require_unpacked_size(path.name, sum(part.file_size for part in archive.infolist()), most)


def require_shape(name: str, rows: int, columns: int = 1, schema: Schema = ANY_TABLE) -> None:
    most_rows = schema.most_rows or MOST_ROWS
    most_cells = (columns >= schema.wide_from and schema.most_cells) or MOST_CELLS
    if limits := visitor_limits():
        most_rows, most_cells = min(most_rows, limits.rows), min(most_cells, limits.rows * _DEMO_COLUMNS)
    _require_few(name, rows, most_rows, "rows")
    _require_few(name, columns, schema.most_columns or MOST_COLUMNS, "columns")
    _require_few(name, rows * columns, most_cells, "cells")


def checked_sparse(matrix: Any, name: str) -> Any:
    """As a CSR array. SciPy takes a file's sparse matrix on trust."""
    from scipy.sparse import csr_array

    _require_few(name, max(matrix.shape), MOST_CELLS, "cells")  # a row or a column takes memory even if it is empty
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)  # an index out of range would crash later, in C
    return csr_array(matrix)


def _require_few(name: str, count: int, most: int, things: str) -> None:
    if count > most:
        raise CutawayError(f"{name} has more than {most:,} {things}, the limit. Split it into parts.")
