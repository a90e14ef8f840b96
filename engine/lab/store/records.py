"""The format of a run's folder. It is checked on every read, since a run may have come from someone else."""

import json
import os
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from cutaway.engine.errors import CutawayError, first_line, listing
from cutaway.engine.text import whole_characters

FORMAT = 1
RUN_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
TEMPORARY = "cache/probes"  # where format 1 keeps runs that are not in the history
_MOST_BYTES = 20_000_000

_FileName = Annotated[str, Field(pattern=r"^[^./\\:\x00-\x1f][^/\\:\x00-\x1f]{0,127}$")]


class _Provenance(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    model: str | None = None
    device: str = ""
    seconds: float | None = None
    versions: dict[str, str] = {}


def _known_fields_fit(provenance: dict[str, Any]) -> dict[str, Any]:
    _Provenance.model_validate(provenance)
    return provenance


def _in_utc(created: str) -> str:
    return datetime.fromisoformat(created).astimezone(UTC).isoformat(timespec="milliseconds")


class Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    format: int
    id: str
    key: Annotated[str, Field(pattern=r"^\w{1,64}$")] | None = None
    experiment: str
    created: Annotated[str, AfterValidator(_in_utc)]
    recorded: bool
    settings: dict[str, Any]
    metrics: dict[str, int | float]
    details: dict[str, Any]
    warnings: list[str]
    provenance: Annotated[dict[str, Any], AfterValidator(_known_fields_fit)]
    tables: list[_FileName]
    arrays: list[_FileName]
    files: list[_FileName]
    artifact: str | None


def read_record(folder: Path) -> Record:
    try:
        with (folder / "run.json").open("rb") as file:
            # `read` first sets aside all that it is asked for.
            text = file.read(min(os.fstat(file.fileno()).st_size, _MOST_BYTES)).decode()
        content = json.loads(text)
        if "\\ud" in text.lower():  # half a character cannot be shown, or written as UTF-8
            content = json.loads(whole_characters(json.dumps(content, ensure_ascii=False)))
        if content["format"] > FORMAT:
            raise CutawayError(f"Run {folder.name} was made by a newer Cutaway. Upgrade to open it.")
        return Record.model_validate(content)
    except ValidationError as error:
        reason = f"has a bad {error.errors()[0]['loc'][0]!r}"
    except OSError as error:
        reason = f"cannot be read ({error.strerror})"
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        reason = f"cannot be read ({first_line(error)})"
    raise CutawayError(f"Run {folder.name} is damaged: its run.json {reason}. Delete it, and run it again.")


def damage(folder: Path, record: Record) -> str:
    """Why the parts that run.json names cannot all be read. Empty if they can."""
    parts = [folder / "tables" / f"{name}.parquet" for name in record.tables]
    parts += [folder / "arrays.safetensors"] * bool(record.arrays)
    for path in (folder / "files" / name for name in record.files):
        parts += [each for each in path.rglob("*") if each.is_file()] if path.is_dir() else [path]
    if bad := [path.name for path in parts if not _is_whole(path)]:
        return f"Run {folder.name} is damaged: it lacks all or part of {listing(bad)}. Delete it, and run it again."
    return ""


def _is_whole(path: Path) -> bool:
    """Each format shows where it ends, so a file that was cut short is found without reading it all."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if path.suffix == ".safetensors":
                length = int.from_bytes(file.read(8), "little")
                header = json.loads(file.read(min(length, size)))
                ends = [each["data_offsets"][1] for name, each in header.items() if name != "__metadata__"]
                return size == 8 + length + max(ends, default=0)
            file.seek(max(size - 16, 0))
            ending = file.read()
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False
    if path.suffix == ".parquet":
        return size > 12 and ending.endswith(b"PAR1")
    return path.suffix != ".json" or ending.rstrip().endswith((b"}", b"]"))
