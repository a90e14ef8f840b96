"""Saved inputs: uploads and data from memory, kept once by content. Each owner of one has a label on it."""

import hashlib
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from cutaway.engine.context import HOST, current_owner, visitor_limits
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.store.history import bytes_used
from cutaway.engine.lab.store.labels import Label, new_label, parse_label
from cutaway.engine.lab.store.runs import staging
from cutaway.engine.paths import disk_errors, folder_bytes, home, home_folder, write_atomically

_LEAST_FREE_BYTES = 500_000_000


def save_input(name: str, content: bytes) -> str:
    """Keep an upload once, under its own file name, and return its `input:HASH`."""
    name = re.sub(r'[\\/:*?"<>|\x00-\x1f]', "_", name)[-60:].lstrip(".") or "input"
    if (limits := visitor_limits()) and len(content) > limits.upload_mb * 2**20:
        raise CutawayError(f"This demo takes uploads of up to {limits.upload_mb} MB. Bring a smaller file.")
    require_room(len(content))
    digest = digest_of(name, content)
    with disk_errors():
        claim(digest)
        folder = home_folder("inputs") / digest
        if not folder.is_dir():
            with staging() as draft:
                (draft / name).write_bytes(content)
                try:
                    draft.rename(folder)
                except OSError:
                    if not folder.is_dir():  # otherwise another process saved the same input first
                        raise
    return f"input:{digest}"


def digest_of(name: str, content: bytes) -> str:
    return hashlib.sha256(name.encode(errors="replace") + b"\0" + content).hexdigest()[:24]


def find_input(digest: str) -> Path:
    owner = current_owner()
    saved = next((home() / "inputs" / digest).glob("*"), None) if digest.isalnum() and len(digest) < 65 else None
    if saved and (owner == HOST or any(label.is_open_to(owner) for _, label in labels_on(digest))):
        return saved
    where = f"is no longer in {home()}" if owner == HOST else "has expired, or is not shared with you"
    raise CutawayError(f"The saved input {digest[:40]} {where}. Bring the file again.")


def claim(digest: str) -> None:
    """Note that the caller has this input too, and start its time again."""
    path = _own_label(digest)
    _write(path, new_label(shared=parse_label(path).shared))


def share_input(digest: str, shared: bool) -> None:
    if (path := _own_label(digest)).is_file():
        _write(path, parse_label(path).model_copy(update={"shared": shared}))


def labels_on(digest: str) -> Iterator[tuple[Path, Label]]:
    return ((path, parse_label(path)) for path in (home() / "labels" / "inputs" / digest).glob("*.json"))


def input_bytes() -> int:
    """What the caller's saved inputs take on disk."""
    if current_owner() == HOST:
        return folder_bytes(home() / "inputs")
    own = (home() / "labels" / "inputs").glob(f"*/{current_owner()}.json")
    return sum(folder_bytes(home() / "inputs" / path.parent.name) for path in own)


def require_room(more: int = 0) -> None:
    if limits := visitor_limits():
        if bytes_used() + input_bytes() + more > limits.visitor_mb * 1e6:
            raise CutawayError(
                f"This demo keeps up to {limits.visitor_mb:,} MB for each visitor. "
                "Delete some runs and empty the trash, on the History page."
            )
        if shutil.disk_usage(home_folder()).free < more + _LEAST_FREE_BYTES:
            raise CutawayError("This demo's disk is nearly full. Try again once older runs have expired.")


def _own_label(digest: str) -> Path:
    return home() / "labels" / "inputs" / digest / f"{current_owner() or 'host'}.json"


def _write(path: Path, label: Label) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, label.model_dump_json(exclude_defaults=True).encode())
