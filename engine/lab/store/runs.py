"""A run is a folder. It is written elsewhere and renamed, so a crash leaves a whole run or none."""

from __future__ import annotations

import json
import math
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cutaway.engine.context import HOST, current_owner
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.core.result import Output, Result
from cutaway.engine.lab.store.index import all_runs
from cutaway.engine.lab.store.labels import UNLABELLED, new_label, read_label, write_label
from cutaway.engine.lab.store.records import FORMAT, RUN_ID, TEMPORARY, read_record
from cutaway.engine.paths import ASSETS, home, home_folder, new_id, write_atomically

if TYPE_CHECKING:
    import pandas as pd

RECORDED = ASSETS / "recorded"
_ABANDONED_SECONDS = 7 * 24 * 3600


def load(run_id: str, experiment: str | None = None) -> Result:
    """A stored or recorded run, by `ID` or `run:ID`. With `experiment`, a run of any other is refused."""
    run_id = run_id.strip().removeprefix("run:")
    result = read_run(_folder_of(run_id))
    if experiment not in (None, result.experiment):
        raise CutawayError(f"Run {run_id} is a {result.experiment} run. Name a {experiment} run.")
    return result


def read_run(folder: Path) -> Result:
    return Result(folder, read_record(folder))


def save(
    output: Output, experiment: str, settings: Mapping[str, Any], *, key: str | None = None, keep: bool = True
) -> Result:
    """Store a run in the history, or in the cache if it is not to be kept."""
    with staging() as draft:
        write_run(draft, output, new_id(), experiment, settings, key=key)
        return commit(draft, keep=keep)


def commit(draft: Path, *, keep: bool = True) -> Result:
    """Move a finished folder from staging into the store."""
    record = read_record(draft)
    if (label := new_label()) != UNLABELLED:  # first, so that the run is never without its owner and expiry
        write_label(record.id, label)
    if keep:
        flush(draft)
    folder = draft.rename(home_folder("runs" if keep else TEMPORARY) / record.id)
    if record.key:
        remember_key(record.key, record.id)
    return Result(folder, record)


def keep_in_history(run_id: str) -> None:
    """Make a temporary run a kept one. Load it again afterwards, since its folder moves."""
    with suppress(FileNotFoundError):
        (home() / TEMPORARY / run_id).rename(home_folder("runs") / run_id)


def remember_key(key: str, run_id: str) -> None:
    with suppress(OSError):  # the run is stored, and only its reuse is lost
        write_atomically(_key_index() / f"{key}{current_owner()}", run_id.encode())


def find_by_key(key: str, *, kept_only: bool) -> Result | None:
    """The caller's own run with this key. Another's would tell them what someone else has run."""
    try:
        result = load((_key_index() / f"{key}{current_owner()}").read_text())
    except (OSError, CutawayError):
        return None
    return None if (kept_only and result.folder.parent != home() / "runs") or result.damage() else result


def flush(folder: Path) -> None:
    """Put the files on the disk before the rename, or a power cut could leave a run of empty files."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())


@contextmanager
def staging() -> Iterator[Path]:
    """An empty folder on the store's disk, removed afterwards unless it was renamed."""
    area = home_folder("staging")
    for leftover in area.iterdir():
        with suppress(OSError):
            if time.time() - leftover.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(leftover)
    draft = area / new_id()
    draft.mkdir()
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_run(
    folder: Path, output: Output, run_id: str, experiment: str, settings: Mapping[str, Any], *, key: str | None = None
) -> None:
    """Fill a folder. run.json comes last, so tables written in parts may still add metrics as they go."""
    for name, table in output.tables.items():
        (folder / "tables").mkdir(exist_ok=True)
        if carried := _write_table(folder / "tables" / f"{name}.parquet", table):
            output.details.setdefault("carried", {})[name] = carried
    if output.arrays:
        from safetensors.numpy import save_file

        # safetensors writes the raw buffer, which would scramble a transposed or sliced array.
        ordered = {name: array.astype(array.dtype, "C", copy=False) for name, array in output.arrays.items()}
        with _as_os_error():
            save_file(ordered, folder / "arrays.safetensors")
    for name, write in output.files.items():
        (folder / "files").mkdir(exist_ok=True)
        with _as_os_error():
            write(folder / "files" / name)

    metrics = {name: _plain_number(value) for name, value in output.metrics.items()}
    undefined = [name for name, value in metrics.items() if not math.isfinite(value)]
    record = {
        "format": FORMAT,
        "id": run_id,
        "key": key,
        "experiment": experiment,
        "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "recorded": False,
        "settings": settings,
        "metrics": {name: value for name, value in metrics.items() if name not in undefined},
        "details": output.details,
        "warnings": output.warnings + [f"{name} is left out: it is not finite here." for name in undefined],
        "provenance": output.provenance,
        "tables": list(output.tables),
        "arrays": list(output.arrays),
        "files": list(output.files),
        "artifact": output.artifact,
    }
    (folder / "run.json").write_text(json.dumps(record, indent=1, allow_nan=False) + "\n")


def _folder_of(run_id: str) -> Path:
    owner = current_owner()
    if RUN_ID.fullmatch(run_id):
        if (RECORDED / run_id).is_dir():
            return RECORDED / run_id
        for area in (home() / "runs", home() / TEMPORARY):
            if (area / run_id).is_dir() and (label := read_label(run_id)).is_open_to(owner):
                if label.trashed is None:
                    return area / run_id
                if label.is_owned_by(owner):
                    raise CutawayError(
                        f"Run {run_id} is in the trash. Restore it on the History page, "
                        f"or with `cutaway restore {run_id}`."
                    )
    if owner != HOST:  # one message, so that it does not tell whether the run exists
        raise CutawayError(f"There is no run {run_id[:70]!r} for you here. It has expired, or it is not shared.")
    raise CutawayError(f"There is no run {run_id[:70]!r} in {home()}. Check the id and CUTAWAY_HOME, or run it again.")


@contextmanager
def _as_os_error() -> Iterator[None]:
    """safetensors and tokenizers report a full disk as an error of their own."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, OSError) and (number := re.search(r"\(os error (\d+)\)", str(error))):
            raise OSError(int(number[1]), str(error)) from error
        raise


def _plain_number(value: Any) -> float:
    number = value.item() if hasattr(value, "item") else value
    return int(number) if isinstance(number, int) else float(number)


def _write_table(path: Path, table: pd.DataFrame | Iterable[pd.DataFrame]) -> list[str]:
    """Returns the names of the user's own columns that it carries."""
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet as pq

    parts = iter([table] if isinstance(table, pd.DataFrame) else table)
    first = pa.Table.from_pandas(head := next(parts), preserve_index=False)
    with pq.ParquetWriter(path, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(pa.Table.from_pandas(part, schema=first.schema, preserve_index=False))
    return [name for name in head.attrs.get("carried", ()) if name in head]


def _key_index() -> Path:
    """A file per key that names its run, rebuilt from the runs when the cache has been deleted."""
    index = home() / "cache" / "keys"
    if not index.is_dir():
        index.mkdir(parents=True, exist_ok=True)
        for run, label in sorted(all_runs(), key=lambda each: each[0].created):
            if run.key and not label.imported and label.trashed is None:
                write_atomically(index / f"{run.key}{label.owner}", run.id.encode())
    return index
