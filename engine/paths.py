"""Where things are kept, and how a file gets there whole."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from cutaway.engine.context import HOST, current_owner, set_within
from cutaway.engine.errors import CutawayError

ASSETS = Path(__file__).resolve().parents[1] / "assets"
_REPLACE_ATTEMPTS = 10
_elsewhere: ContextVar[Path | None] = ContextVar("home", default=None)


def home() -> Path:
    from platformdirs import user_data_path  # here, since a method used as a library needs no home

    chosen = _elsewhere.get() or os.environ.get("CUTAWAY_HOME")
    return Path(chosen).expanduser().absolute() if chosen else user_data_path("cutaway", appauthor=False)


@contextmanager
def at_home(folder: Path) -> Iterator[None]:
    """Use another home in this thread alone."""
    with set_within(_elsewhere, folder):
        yield


def home_folder(*parts: str) -> Path:
    """A folder under the home, made if it is missing."""
    path = home().joinpath(*parts)
    path.mkdir(parents=True, exist_ok=True)
    return path


def new_id() -> str:
    """A random id. It opens with a letter, so that no spreadsheet or shell reads it as a number."""
    return "r" + secrets.token_hex(6)


def write_atomically(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Readers see the old content or the new, never a part. If `durable`, that holds after a power cut too."""
    draft = path.with_name(f".{new_id()}.tmp")
    try:
        draft.write_bytes(content)
        if durable:
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        for _ in range(_REPLACE_ATTEMPTS - 1):
            with suppress(PermissionError):  # Windows refuses while a reader has the file open
                draft.replace(path)
                return
            time.sleep(0.02)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def folder_bytes(folder: str | Path) -> int:
    total = 0
    with suppress(OSError), os.scandir(folder) as entries:  # it may go while it is being measured
        for entry in entries:
            total += folder_bytes(entry.path) if entry.is_dir(follow_symlinks=False) else entry.stat().st_size
    return total


@contextmanager
def disk_errors() -> Iterator[None]:
    """Turn a full disk or a refused write into a message."""
    try:
        yield
    except OSError as error:
        if error.errno is None or isinstance(error, BrokenPipeError):
            raise
        reason = os.strerror(error.errno)
        if current_owner() != HOST:
            raise CutawayError(f"{reason} on the server. Nothing stored was lost. Tell the lab's host.") from error
        where = f": {error.filename}" if error.filename else ""
        raise CutawayError(
            f"{reason}{where}. Nothing stored was lost. Check the permissions and the free disk space, "
            "or set CUTAWAY_HOME to another folder."
        ) from error
