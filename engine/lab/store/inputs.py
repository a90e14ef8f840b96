"""Saved inputs: uploads and data from memory, kept once by content. Each owner of one has a label on it."""

import hashlib
import os
import re
from functools import lru_cache
from pathlib import Path

from cutaway.engine.context import HOST, current_owner, visitor_limits
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.store.labels import input_label_path, labels_on, new_label, parse_label, write_label_at
from cutaway.engine.lab.store.runs import staging
from cutaway.engine.lab.store.usage import require_room
from cutaway.engine.paths import disk_errors, home, home_folder

PRIVATE_LABEL = ".private.json"  # opens an input to its owner, and does not keep it
_PRIVATE_DATE = 10**9


def save_input(name: str, content: bytes, *, private: bool = False) -> str:
    """Keep an upload once, under its own file name, and return its `input:HASH`.

    A `private` one stays only while a lease covers it.
    """
    name = re.sub(r'[\\/:*?"<>|\x00-\x1f]', "_", name)[-60:].lstrip(".") or "input"
    if (limits := visitor_limits()) and len(content) > limits.upload_mb * 2**20:
        raise CutawayError(f"This demo takes uploads of up to {limits.upload_mb} MB. Bring a smaller file.")
    digest = digest_of(name, content)
    if not input_label_path(digest, current_owner()).exists():
        require_room(len(content))
    with disk_errors():
        if private:
            write_label_at(input_label_path(digest, current_owner()).with_suffix(PRIVATE_LABEL), new_label())
        else:
            claim(digest)
        if not is_whole(home() / "inputs" / digest / name):
            with staging() as draft:
                (draft / name).write_bytes(content)
                if private:  # it is written anew for each use, and what was read from it is cached by its date
                    os.utime(draft / name, (_PRIVATE_DATE, _PRIVATE_DATE))
                (draft / name).replace(home_folder("inputs", digest) / name)
    return f"input:{digest}"


def digest_of(name: str, content: bytes) -> str:
    return hashlib.sha256(name.encode(errors="replace") + b"\0" + content).hexdigest()[:24]


def find_input(digest: str) -> Path:
    owner = current_owner()
    saved = next((home() / "inputs" / digest).glob("[!.]*"), None) if digest.isalnum() and len(digest) < 65 else None
    if not saved or (owner != HOST and not any(label.is_open_to(owner) for _, label in labels_on(digest))):
        where = f"is no longer in {home()}" if owner == HOST else "has expired, or is not shared with you"
        raise CutawayError(f"The saved input {digest[:40]} {where}. Bring the file again.")
    if not is_whole(saved):
        raise CutawayError(f"The saved copy of {saved.name} is damaged. Bring the file again, which mends it.")
    return saved


def is_whole(path: Path) -> bool:
    """Whether a saved input still has the hash that its folder is named after."""
    try:
        status = path.stat()
        return _digest_at(path, status.st_mtime_ns, status.st_size) == path.parent.name
    except FileNotFoundError:
        return False


def claim(digest: str) -> None:
    """Note that the caller has this input too, and start its time again."""
    path = input_label_path(digest, current_owner())
    write_label_at(path, new_label(shared=parse_label(path).shared))


@lru_cache(maxsize=1024)
def _digest_at(path: Path, _modified: int, _size: int) -> str:
    with path.open("rb") as file:
        opening = hashlib.sha256(path.name.encode(errors="replace") + b"\0")
        return hashlib.file_digest(file, lambda: opening).hexdigest()[:24]
