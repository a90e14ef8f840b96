"""The history as DataFrames, for Python."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cutaway.engine.lab.comparison import compare_runs
from cutaway.engine.lab.history import Shelf, find_runs
from cutaway.engine.lab.result import Result
from cutaway.engine.lab.sql import MEMORY_MB, ROWS, SECONDS, ask
from cutaway.engine.lab.store import load

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = "id experiment created name note pinned model seconds bytes settings metrics problem"


def runs(search: str = "", *, experiment: str | None = None, shelf: Shelf = "all") -> pd.DataFrame:
    """A row per run, pinned first and then newest. `problem` says why a run cannot be opened, if it cannot."""
    import pandas as pd

    rows = [each.as_dict() for each in find_runs(search, experiment=experiment, shelf=shelf)]
    return pd.DataFrame(rows, columns=_COLUMNS.split())


def compare(*results: Result | str) -> pd.DataFrame:
    """A row per setting, source and metric, with a column per run. Those that differ come first."""
    import pandas as pd

    opened = [load(each) if isinstance(each, str) else each for each in results]
    rows = [[line.kind, line.name, *line.values, line.differs] for line in compare_runs(opened)]
    table = pd.DataFrame(rows, columns=["kind", "name", *(each.id for each in opened), "differs"], dtype=object)
    return table.astype({"differs": bool})


def sql(query: str, *, rows: int = ROWS, seconds: float = SECONDS, memory_mb: int = MEMORY_MB) -> pd.DataFrame:
    """One SELECT over `runs`, `metrics`, `settings` and the result tables. `attrs["notes"]` says what was left out."""
    return ask(query, rows=rows, seconds=seconds, memory_mb=memory_mb).frame()
