"""What may change about a run: its name, note, pin, owner, sharing, expiry and trash. The run itself never does."""

import time
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from cutaway.engine.context import HOST, current_owner, visitor_limits
from cutaway.engine.paths import home, home_folder, write_atomically


class Label(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")  # a newer release's fields survive an edit

    name: str = ""
    note: str = ""
    pinned: bool = False
    owner: str = HOST
    shared: bool = False
    expires: float | None = None  # seconds since the epoch, as is `trashed`
    trashed: float | None = None
    imported: bool = False  # never handed back by its key, since a bundle can claim any key

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires < time.time()

    def is_owned_by(self, owner: str) -> bool:
        return owner == HOST or (owner == self.owner and not self.expired)

    def is_open_to(self, owner: str) -> bool:
        return self.is_owned_by(owner) or (self.shared and not self.expired)


UNLABELLED = Label()


def new_label(**fields: Any) -> Label:
    """For something that the caller is about to store."""
    limits = visitor_limits()
    return Label(owner=current_owner(), expires=time.time() + limits.keep_hours * 3600 if limits else None, **fields)


def label_path(run_id: str) -> Path:
    return home() / "labels" / f"{run_id}.json"


def read_label(run_id: str) -> Label:
    """A missing or damaged label leaves the run to the host alone."""
    return parse_label(label_path(run_id))


def parse_label(path: Path) -> Label:
    try:
        return Label.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        return UNLABELLED


def write_label(run_id: str, label: Label) -> None:
    home_folder("labels")
    write_atomically(label_path(run_id), label.model_dump_json(exclude_defaults=True).encode())


def change_label(run_id: str, **changes: Any) -> None:
    from filelock import FileLock

    with FileLock(home_folder("labels") / ".lock"):
        write_label(run_id, read_label(run_id).model_copy(update=changes))
