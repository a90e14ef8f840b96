"""One query, as a script: a request on standard input, an answer on standard output. It imports nothing of the lab."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from threading import Timer
from typing import Any

import duckdb

_MOST_REPLY_BYTES = 50_000_000
_OVERHEAD_MB = 500  # the interpreter, DuckDB's own code and the request
_PLAIN = re.compile(r"BOOLEAN|U?(TINY|SMALL|BIG)INT|U?INTEGER|HUGEINT|VARCHAR")
_REAL = re.compile(r"FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)")
_TABLES = """
CREATE TABLE runs AS
FROM read_json(getvariable('runs'), format = 'newline_delimited', maximum_object_size = 24000000, columns = {
    id: 'VARCHAR', experiment: 'VARCHAR', created: 'TIMESTAMP', name: 'VARCHAR', note: 'VARCHAR', pinned: 'BOOLEAN',
    model: 'VARCHAR', seconds: 'DOUBLE', bytes: 'BIGINT', settings: 'JSON', metrics: 'MAP(VARCHAR, DOUBLE)'});
RESET VARIABLE runs;
CREATE VIEW metrics AS
SELECT id AS run_id, experiment, unnest(map_keys(metrics)) AS metric, unnest(map_values(metrics)) AS value FROM runs;
CREATE VIEW settings AS
SELECT id AS run_id, experiment, unnest(map_keys(pairs)) AS setting, unnest(map_values(pairs)) ->> '$' AS value
FROM (SELECT id, experiment, settings::MAP(VARCHAR, JSON) AS pairs FROM runs);
"""
_LOCK = "SET python_enable_replacements = false; SET enable_external_access = false; SET lock_configuration = true"


def main() -> None:
    memory_mb = int(sys.argv[1])
    options: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config=options | {"memory_limit": f"{memory_mb}MB", "threads": 2, "temp_directory": ""})
    database.execute("SET enable_progress_bar = false; SET secret_directory = 'none'")
    _limit_memory(memory_mb + _OVERHEAD_MB)
    request = json.loads(sys.stdin.buffer.read())
    Timer(request["seconds"], _finish, [{"problem": "time"}]).start()
    try:
        _finish(_answer(database, request))
    except (duckdb.OutOfMemoryException, MemoryError):
        _finish({"problem": "memory"})
    except duckdb.PermissionException:
        _finish({"problem": "files"})
    except Exception as error:
        is_memory = "bad_alloc" in str(error)
        _finish({"problem": "memory" if is_memory else "query", "detail": str(error)[:600]})


def _answer(database: duckdb.DuckDBPyConnection, request: dict[str, Any]) -> dict[str, Any]:
    # Literals, since binding a parameter makes DuckDB import pandas, which takes longer than most queries.
    database.execute(f"SET VARIABLE runs = {_literal(request['runs'])}")
    database.execute(_TABLES)
    notes = [note for table in request["tables"] for note in _load(database, **table)]
    database.execute(_LOCK)  # before the user's text is so much as parsed

    statements = database.extract_statements(request["query"])
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
        return {"problem": "statement"}
    relation = database.sql(request["query"]).limit(request["rows"] + 1)
    columns = ", ".join(_as_json_value(place, str(kind)) for place, kind in enumerate(relation.types, 1))
    rows = relation.project(columns).fetchall()
    if len(rows) > request["rows"]:
        notes.append(f"Only the first {request['rows']:,} rows are given.")
    return {"columns": _distinct(relation.columns), "rows": rows[: request["rows"]], "notes": notes}


def _load(database: duckdb.DuckDBPyConnection, schema: str, name: str, files: list[str]) -> Iterator[str]:
    def listed(paths: list[str]) -> str:
        return ", ".join(_literal(re.sub(r"([*?\[])", r"[\1]", path)) for path in paths)

    def create(paths: list[str]) -> None:
        database.execute(
            f'CREATE SCHEMA IF NOT EXISTS "{schema}"; CREATE TABLE "{schema}"."{name}" AS '
            f"SELECT parse_path(_file)[-3] AS run_id, * EXCLUDE _file FROM read_parquet([{listed(paths)}], "
            "union_by_name = true, filename = '_file', hive_partitioning = false)"
        )

    def attempt(action: Any, *arguments: Any) -> bool:
        try:
            action(*arguments)
        except duckdb.OutOfMemoryException:
            raise
        except duckdb.Error:
            return False
        return True

    if attempt(create, files):
        return
    sound = []
    for file in files:  # one damaged file fails them all
        if attempt(database.execute, f"SELECT max(hash(COLUMNS(*))) FROM read_parquet([{listed([file])}])"):
            sound.append(file)
        else:
            yield f"Run {Path(file).parents[1].name} is left out of {name}: its file is damaged."
    if sound and not attempt(create, sound):
        yield f"The runs' {name} tables do not fit together. Name one run's, as ID.{name}."


def _as_json_value(place: int, kind: str) -> str:
    if _REAL.fullmatch(kind):
        return f"CASE WHEN isfinite(#{place}::DOUBLE) THEN #{place}::DOUBLE END"
    return f"#{place}" if _PLAIN.fullmatch(kind) else f"#{place}::VARCHAR"


def _distinct(names: list[str]) -> list[str]:
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return found


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _limit_memory(megabytes: int) -> None:
    """DuckDB's own limit does not count every allocation: one long repeat() passes it."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (megabytes * 10**6, megabytes * 10**6))


def _finish(reply: dict[str, Any]) -> None:
    text = json.dumps(reply)
    sys.stdout.write(text if len(text) <= _MOST_REPLY_BYTES else '{"problem": "memory"}')
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
