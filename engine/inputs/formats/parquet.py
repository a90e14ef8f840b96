"""Parquet files to tables. Columns keep their types, and nested ones become text."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.inputs.formats.grids import distinct_names
from cutaway.engine.inputs.formats.records import nested_to_text
from cutaway.engine.inputs.limits import require_shape, require_unpacked_size

_FAULTS = (pa.ArrowException, OSError, ValueError, OverflowError)


def read_parquet(path: Path, notes: list[str]) -> pd.DataFrame:
    return next(parquet_parts(path, notes), pd.DataFrame())


def parquet_parts(path: Path, notes: list[str], part_rows: int | None = None) -> Iterator[pd.DataFrame]:
    """The rows in parts of `part_rows`, or all in one."""
    try:
        if part_rows:
            yield from (_as_frame([batch], notes) for batch in _batches(path, part_rows))
        elif batches := list(_batches(path, 1000)):
            yield _as_frame(batches, notes)
    except _FAULTS as error:
        raise CutawayError(f"{path.name} is a damaged Parquet file ({first_line(error)}). Save it again.") from error


def _batches(path: Path, rows: int) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
        about = file.metadata
        require_shape(path.name, about.num_rows, about.num_columns)
        require_unpacked_size(path.name, sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups)))
        # The file holds a repeated text once, so its stated size can be far too low.
        texts = [place for place, field in enumerate(file.schema_arrow) if not pa.types.is_primitive(field.type)]
        unpacked = 0
        for batch in file.iter_batches(rows):
            require_unpacked_size(path.name, unpacked := unpacked + batch.select(texts).nbytes)
            batch.validate(full=True)
            yield batch


def _as_frame(batches: list[pa.RecordBatch], notes: list[str]) -> pd.DataFrame:
    table = pa.Table.from_batches(batches)
    table = table.rename_columns(distinct_names(table.column_names))
    table = table.select([name for name in table.column_names if not name.startswith("__index_level_")])
    frame = table.to_pandas(ignore_metadata=True)
    for field in table.schema:
        if pa.types.is_nested(field.type):
            frame[field.name] = nested_to_text(table[field.name].to_pylist(), field.name, notes)
    return frame
