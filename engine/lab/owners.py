"""Whose work this is. In a shared lab, runs, uploads and ledgers are kept apart by owner."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

HOST = ""  # whoever started the lab, or calls the engine from Python

_owner: ContextVar[str | None] = ContextVar("owner", default=None)
_identify: Callable[[], str] | None = None


def current_owner() -> str:
    """A name that is safe as part of a file name. It is empty for the host."""
    if (owner := _owner.get()) is not None:
        return owner
    return _identify() if _identify else HOST


@contextmanager
def acting_for(owner: str) -> Iterator[None]:
    token = _owner.set(owner)
    try:
        yield
    finally:
        _owner.reset(token)


def identify_with(identify: Callable[[], str] | None) -> None:
    """In a shared server, ask this function who is calling, so that no thread is the host by default."""
    global _identify
    _identify = identify


def owner_for(identity: str) -> str:
    """The owner for a user's name or a visitor's cookie, from which neither can be read back."""
    return "u" + hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:24]
