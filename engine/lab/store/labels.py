"""What may change about a run: its name, note, pin, owner, sharing, expiry and trash. The run itself never does."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from cutaway.engine.context import HOST, current_owner, visitor_limits
from cutaway.engine.paths import home, home_folder, write_atomically


class Label(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")  # a newer release's fields survive an edit

    name: str = ""
    note: str = ""
    pinned: bool = False
    owner: str = HOST
    shared: bool = False
    inherited: bool | None = None  # shared only because a shared run stands on it
    expires: float | None = None  # seconds since the epoch, as is `trashed`
    trashed: float | None = None
    imported: bool = False  # never handed back by its key, since a bundle can claim any key
    partial: bool = False  # imported with what it learnt, but without the rows of its tables
    damaged: bool = Field(default=False, exclude=True)  # its file cannot be read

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


def trash_mark(run_id: str) -> Path:
    """An empty file that puts a run in the trash when the disk is too full for its label."""
    return home() / "labels" / f"{run_id}.trashed"


def read_label(run_id: str) -> Label:
    """A missing or damaged label leaves the run to the host alone."""
    label = parse_label(label_path(run_id))
    return in_trash(label) if trash_mark(run_id).exists() else label


def in_trash(label: Label) -> Label:
    return label.model_copy(update={"trashed": label.trashed or time.time()})


def parse_label(path: Path) -> Label:
    try:
        return Label.model_validate_json(path.read_bytes())
    except OSError:
        return UNLABELLED
    except ValueError:
        return Label(damaged=True)


def write_label(run_id: str, label: Label) -> None:
    write_label_at(label_path(run_id), label)
    trash_mark(run_id).unlink(missing_ok=True)


def write_label_at(path: Path, label: Label) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, label.model_dump_json(exclude_defaults=True).encode())


def change_label(run_id: str, **changes: Any) -> None:
    from filelock import FileLock

    with FileLock(home_folder("labels") / ".lock"):
        write_label(run_id, read_label(run_id).model_copy(update=changes))


def input_label_path(digest: str, owner: str) -> Path:
    return home() / "labels" / "inputs" / digest / f"{owner or 'host'}.json"


def labels_on(digest: str) -> Iterator[tuple[Path, Label]]:
    return ((path, parse_label(path)) for path in (home() / "labels" / "inputs" / digest).glob("*.json"))


def input_labels(owner: str) -> dict[str, Label]:
    """By the hash of each input that this owner has brought."""
    paths = (home() / "labels" / "inputs").glob(f"*/{owner or 'host'}.json")
    return {path.parent.name: parse_label(path) for path in paths}
