"""Which calls belong to a `with` block: those of its own thread or task, and of the threads that it starts."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, wraps
from threading import Thread, current_thread
from weakref import WeakKeyDictionary


@dataclass(eq=False)
class Scope:
    subject: object
    is_open: bool = True
    threads: list[Thread] = field(default_factory=list)  # they stay in it to their end, though the block ends first
    exits: ExitStack = field(default_factory=ExitStack)  # unwound once the block and those threads have ended

    def holds_caller(self) -> bool:
        return self in current_scopes()


_entered: ContextVar[tuple[Scope, ...]] = ContextVar("scopes", default=())
_inherited: WeakKeyDictionary[Thread, list[Scope]] = WeakKeyDictionary()


def current_scopes() -> list[Scope]:
    thread = current_thread()
    return [each for each in (*_entered.get(), *_inherited.get(thread, ())) if each.is_open or thread in each.threads]


@contextmanager
def scoped(subject: object) -> Iterator[Scope]:
    _watch_new_threads()
    scope = Scope(subject)
    _entered.set((*(each for each in _entered.get() if each.is_open), scope))
    try:
        yield scope
    finally:
        scope.is_open = False
        if any(thread.is_alive() for thread in scope.threads):
            Thread(target=_end, args=[scope], daemon=True).start()
        else:
            _end(scope)


def _end(scope: Scope) -> None:
    for thread in scope.threads:
        if thread.is_alive():
            thread.join()
    scope.exits.close()
    scope.subject = None


@cache
def _watch_new_threads() -> None:
    """A new thread inherits no context, and Python has no hook for its start. Tracing libraries wrap it likewise."""
    start = Thread.start

    @wraps(start)
    def start_within(thread: Thread) -> None:
        if scopes := current_scopes():
            _inherited[thread] = scopes
            for scope in scopes if type(thread) is Thread and not _is_pool_worker(thread) else ():
                scope.threads.append(thread)
        start(thread)

    Thread.start = start_within  # type: ignore[method-assign, assignment]


def _is_pool_worker(thread: Thread) -> bool:
    """It goes on to serve other callers."""
    module = getattr(getattr(thread, "_target", None), "__module__", None) or ""
    return module.startswith(("concurrent.futures", "multiprocessing"))
