"""The format of run.json. It is checked on every read, since a run may have come from someone else."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.text import whole_characters

FORMAT = 1
RUN_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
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
            text = file.read(_MOST_BYTES).decode()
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
