"""What unfinished jobs use, in any process, so that emptying the trash meanwhile does not take it from them."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cutaway.engine.context import current_owner
from cutaway.engine.paths import home, home_folder, new_id, write_atomically


def take_lease(references: Iterable[str]) -> Path:
    """It lasts until the file is removed or this process ends. It covers the caller's checkpoints too."""
    path = home_folder("cache", "leases") / f"{os.getpid()}-{new_id()}"
    write_atomically(path, json.dumps([*references, f"work:{current_owner()}"]).encode())
    return path


@contextmanager
def leasing(references: Iterable[str]) -> Iterator[None]:
    lease = take_lease(references)
    try:
        yield
    finally:
        lease.unlink(missing_ok=True)


def leased() -> set[str]:
    import psutil

    found = set[str]()
    for path in (home() / "cache" / "leases").glob("[0-9]*"):
        with suppress(OSError, ValueError):  # it ended while it was being read
            if psutil.pid_exists(int(path.name.partition("-")[0])):
                found.update(json.loads(path.read_bytes()))
            else:
                path.unlink()
    return found
