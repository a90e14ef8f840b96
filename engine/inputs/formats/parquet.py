"""Parquet files to frames. Columns keep their types, and nested ones are read as JSON's are."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.inputs.formats import rows
from cutaway.engine.inputs.formats.records import as_column
from cutaway.engine.inputs.limits import require_unpacked_size

if TYPE_CHECKING:
    from cutaway.engine.inputs.formats.tables import Source


def parquet_parts(source: Source) -> Iterator[pd.DataFrame]:
    try:
        with pq.ParquetFile(source.path, pre_buffer=False, buffer_size=2**20) as file:
            about, unpacked = file.metadata, 0
            source.require_shape(about.num_rows, len(file.schema_arrow))
            groups = map(about.row_group, range(about.num_row_groups))
            require_unpacked_size(source.name, sum(group.total_byte_size for group in groups))
            # The file holds a repeated text once, so its stated size can be far too low.
            texts = [place for place, field in enumerate(file.schema_arrow) if not pa.types.is_primitive(field.type)]
            for batch in file.iter_batches(rows.PART_ROWS):
                require_unpacked_size(source.name, unpacked := unpacked + batch.select(texts).nbytes)
                batch.validate(full=True)
                yield _as_frame(pa.Table.from_batches([batch]))
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise CutawayError(f"{source.name} is a damaged Parquet file ({first_line(error)}). Save it again.") from error


def _as_frame(table: pa.Table) -> pd.DataFrame:
    table = table.flatten().flatten()
    table = table.rename_columns(rows.distinct_names(table.column_names))
    table = table.select([name for name in table.column_names if not name.startswith("__index_level_")])
    frame = table.to_pandas(ignore_metadata=True, types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    for field in table.schema:
        if pa.types.is_nested(field.type) or pa.types.is_dictionary(field.type):
            frame[field.name] = as_column(table[field.name].to_pylist())
    return frame
