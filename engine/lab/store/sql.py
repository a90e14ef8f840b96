"""SQL over the caller's runs. Each query gets a new process, which cannot reach a file once its tables are loaded."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import BoundedSemaphore
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.store.history import Entry, find_runs
from cutaway.engine.lab.store.runs import load
from cutaway.engine.paths import disk_errors, home
from cutaway.engine.text import whole_characters

if TYPE_CHECKING:
    import pandas as pd

SQL_SECONDS, SQL_MEMORY_MB, SQL_ROWS = 10.0, 512, 10_000
SQL_COLUMNS = {
    "runs": "id, experiment, created, name, note, pinned, model, seconds, bytes, settings, metrics",
    "metrics": "run_id, experiment, metric, value",
    "settings": "run_id, experiment, setting, value",
}
_MOST_CHARACTERS = 20_000
_START_SECONDS = 10
_WORD = re.compile(r"\w+")
_QUALIFIED = re.compile(r'(?:"([\w-]+)"|(\w+))\s*\.\s*"?(\w+)')
_places = BoundedSemaphore(2)  # queries at once, so that a room of visitors cannot fill the memory


@dataclass(frozen=True)
class Answer:
    columns: list[str]
    rows: list[list[Any]]
    notes: list[str]

    def frame(self) -> pd.DataFrame:
        import pandas as pd

        table = pd.DataFrame(self.rows, columns=self.columns)
        table.attrs["notes"] = self.notes
        return table


def run_query(
    query: str, *, rows: int = SQL_ROWS, seconds: float = SQL_SECONDS, memory_mb: int = SQL_MEMORY_MB
) -> Answer:
    if not query.strip() or len(query) > _MOST_CHARACTERS:
        raise CutawayError(f"Write one SELECT of up to {_MOST_CHARACTERS:,} characters, such as: SELECT * FROM runs")
    if min(rows, seconds) <= 0 or memory_mb < 64:
        raise CutawayError("A query needs at least one row, some time and 64 MB. Raise its limits.")
    if not _places.acquire(timeout=seconds):
        raise CutawayError("The lab is busy with other queries. Try again in a moment.")
    try:
        reply = _exchange(whole_characters(query), rows, seconds, memory_mb)
    finally:
        _places.release()
    if problem := reply.get("problem"):
        advice = {
            "time": f"The query passed its limit of {seconds:g} s. Narrow it with WHERE or LIMIT.",
            "memory": f"The query needs more than its {memory_mb:,} MB. Ask for fewer rows, or for one run's table.",
            "files": "SQL here can neither read nor write files. Query runs, metrics, settings or a result table.",
            "statement": "Write one SELECT. Runs cannot be changed through SQL.",
        }
        raise CutawayError(advice.get(problem) or reply["detail"])
    return Answer(reply["columns"], reply["rows"], reply["notes"])


def _exchange(query: str, rows: int, seconds: float, memory_mb: int) -> dict[str, Any]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("sql_process.py")), str(memory_mb)]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    # The process starts up while the history is read.
    with disk_errors(), TemporaryDirectory() as folder, subprocess.Popen(command, **pipes) as process:
        try:
            entries = [each for each in find_runs() if each.run.experiment]
            request = {"query": query, "rows": rows, "seconds": seconds, "tables": _result_tables(query, entries)}
            request["runs"] = f"{folder}/runs.jsonl"
            Path(folder, "runs.jsonl").write_bytes(b"".join(map(_line, entries)))
            printed, _ = process.communicate(to_json(request), timeout=seconds + _START_SECONDS)
        except subprocess.TimeoutExpired:
            return {"problem": "time"}
        finally:
            process.kill()
    return json.loads(printed) if process.returncode == 0 else {"problem": "memory"}


def _line(entry: Entry) -> bytes:
    run, label = entry.run, entry.label
    about = {"id": run.id, "experiment": run.experiment, "created": run.created, "model": run.model}
    about_label = {"name": label.name, "note": label.note, "pinned": label.pinned}
    plain = to_json({**about, **about_label, "seconds": run.seconds, "bytes": run.size})
    return plain[:-1] + f',"settings":{run.settings},"metrics":{run.metrics}}}\n'.encode()  # both are JSON already


def _result_tables(query: str, entries: list[Entry]) -> list[dict[str, Any]]:
    """Only the tables that the query names are loaded: `NAME` from every run, and `ID.NAME` from one."""
    tables, single = [], set()
    for quoted, bare, name in set(_QUALIFIED.findall(query.lower())):
        with suppress(CutawayError):
            if name in (result := load(quoted or bare)).tables and (result.id, name) not in single:
                single.add((result.id, name))
                file = str(result.folder / "tables" / f"{name}.parquet")
                tables.append({"schema": result.id, "name": name, "files": [file]})
    words = set(_WORD.findall(_QUALIFIED.sub(lambda m: "" if (m[1] or m[2], m[3]) in single else m[0], query.lower())))
    files: dict[str, list[str]] = {}
    runs = home() / "runs"
    for each in entries:
        for name in words.intersection(each.run.tables) - SQL_COLUMNS.keys():
            files.setdefault(name, []).append(f"{runs}/{each.run.id}/tables/{name}.parquet")
    return tables + [{"schema": "main", "name": name, "files": paths} for name, paths in files.items()]


def sql(
    query: str, *, rows: int = SQL_ROWS, seconds: float = SQL_SECONDS, memory_mb: int = SQL_MEMORY_MB
) -> pd.DataFrame:
    """One SELECT over `runs`, `metrics`, `settings` and the result tables. `attrs["notes"]` says what was left out."""
    return run_query(query, rows=rows, seconds=seconds, memory_mb=memory_mb).frame()
