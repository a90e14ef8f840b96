"""Where a run keeps what should outlast a cancel or a crash. The same run, started again, gets the same folder."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from cutaway.engine.lab.home import home
from cutaway.engine.lab.owners import current_owner

_folder: ContextVar[Callable[[], Path | None]] = ContextVar("work folder", default=lambda: None)


def work_folder() -> Path | None:
    """None outside a run, and for one that has no key, such as a run on a model object."""
    return _folder.get()()


@contextmanager
def working(find_key: Callable[[], str | None], *, fresh: bool) -> Iterator[None]:
    """The key is asked for at first use, since a hub model has none until it is downloaded."""
    found: list[Path] = []

    @cache
    def folder() -> Path | None:
        if key := find_key():
            found.append(home() / "work" / (current_owner() or "host") / key)
            if fresh:
                shutil.rmtree(found[0], ignore_errors=True)
        return found[0] if found else None

    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)
    for finished in found:
        shutil.rmtree(finished, ignore_errors=True)
