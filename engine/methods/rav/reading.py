"""Whatever a user brings, as views. Light, so that the page can show what was read before anything runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.formats.arrays import is_array_file, read_arrays, read_variables
from cutaway.engine.inputs.formats.grids import distinct_names, plain_name
from cutaway.engine.inputs.formats.tables import Table, read_table, read_tables
from cutaway.engine.methods.rav.examples import EXAMPLES
from cutaway.engine.methods.rav.matrix_views import LABEL_NAMES, label_vector, views_in
from cutaway.engine.methods.rav.table_views import ID_NAMES, views_of_tables
from cutaway.engine.methods.rav.views import Views, as_labels, as_matrix, require_aligned
from cutaway.engine.references import locate

_VARIABLES = (".mat", ".npz")
_UNNAMED = ("array", "sparse", "table")  # what the lab calls data that came from memory


def read_views(
    data: str | Sequence[str],
    *,
    labels: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    column_groups: Sequence[str] = (),
    samples: str = "auto",
) -> Views:
    """`data` is an example's name, one file that holds every view, or a list with a file per view."""
    if not data:
        raise CutawayError("There is no data. Name a file with several views, or a file for each view.")
    if isinstance(data, str) and data in EXAMPLES:
        read = EXAMPLES[data]()
    else:
        paths = [locate(source) for source in ([data] if isinstance(data, str) else data)]
        if len(paths) == 1 and paths[0].suffix.lower() in _VARIABLES:
            read = views_in(read_variables(paths[0]), paths[0].name, label_column, samples)
        else:
            read = _a_view_each(paths, id_column, label_column, column_groups, samples)
    require_aligned(read.views)
    if labels:
        read.labels = _read_labels(labels, read)
    if read.labels is not None and len(read.labels) != read.rows:
        raise CutawayError(f"There are {len(read.labels):,} labels for {read.rows:,} rows. Give one for each row.")
    return read


def _a_view_each(
    paths: list[Path], id_column: str | None, label_column: str | None, groups: Sequence[str], samples: str
) -> Views:
    names = distinct_names([f"X{n}" if p.stem in _UNNAMED else p.stem for n, p in enumerate(paths, 1)])
    known = [name for name in (id_column, label_column, *ID_NAMES, *LABEL_NAMES) if name and name != "y"]
    matrices, tables = {}, {}
    for name, path in zip(names, paths, strict=True):
        if is_array_file(path):
            matrix = _only_matrix(path)
            matrices[name] = as_matrix(matrix.T if samples == "columns" else matrix, name)
        elif len(paths) > 1:
            tables[name] = read_table(path, known)
        else:
            sheets = read_tables(path, known)
            tables = sheets if len(sheets) > 1 else {name: sheets.popitem()[1]}
    read = views_of_tables(tables, id_column, label_column, groups) if tables else Views({})
    read.views |= matrices
    if len(paths) > 1:  # in the order given; a column of text that became a view follows
        read.views = {name: read.views[name] for name in names if name in read.views} | read.views
    return read


def _only_matrix(path: Path) -> Any:
    if path.suffix.lower() in _VARIABLES:
        found = list(views_in(read_variables(path), path.name, None, "rows").views.values())
    else:
        found = list(read_arrays(path).values())
    if len(found) > 1:
        raise CutawayError(f"{path.name} holds {len(found)} views itself. Name it alone, not in a list.")
    return found[0]


def _labels_among(variables: dict[str, Any], file: str) -> np.ndarray:
    named = [value for name, value in variables.items() if plain_name(name) in LABEL_NAMES] or list(variables.values())
    if len(named) != 1 or (labels := label_vector(named[0])) is None:
        raise CutawayError(f"{file} holds no single vector of labels. Save them alone, or under the name labels.")
    return labels


def _read_labels(source: str, read: Views) -> np.ndarray:
    """From a vector, or from a table's label column, matched by id where both have ids."""
    path = locate(source)
    if is_array_file(path):
        return _labels_among(read_variables(path), path.name)
    table: Table = read_table(path, [*LABEL_NAMES, *ID_NAMES])
    key = table.find([*([str(read.ids.name)] if read.ids is not None else []), *ID_NAMES])
    column = table.find(LABEL_NAMES) or table.frame.columns[-1]
    labels = as_labels(table.frame[column])
    if read.ids is None or key in (None, column):
        return labels
    by_id = pd.Series(labels, as_labels(table.frame[key]))
    return by_id[~by_id.index.duplicated()].reindex(as_labels(read.ids), fill_value="").to_numpy(object)
