"""Whose work this is. In a shared lab, runs, uploads and ledgers are kept apart by owner."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

HOST = ""  # whoever started the lab, or calls the engine from Python

_owner: ContextVar[str] = ContextVar("owner", default=HOST)


def current_owner() -> str:
    """A name that is safe as part of a file name. It is empty for the host."""
    return _owner.get()


@contextmanager
def acting_for(owner: str) -> Iterator[None]:
    token = _owner.set(owner)
    try:
        yield
    finally:
        _owner.reset(token)
