"""What the lab tells the lower layers: who is calling, under which limits, in which run, and how files are read.

Outside the lab the caller is the host, has no limits and is in no run.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from cutaway.engine.errors import CutawayError, listing

if TYPE_CHECKING:
    from cutaway.engine.lab import Limits

T = TypeVar("T")
HOST = ""  # whoever started the lab, or calls the engine from Python


class Loaded(NamedTuple):
    """A model that this process keeps in memory."""

    name: str
    size: int
    device: str
    owner: str


@dataclass(frozen=True)
class ReadOptions:
    """How a run's tables are read, from its settings. What is None is found from the file."""

    encoding: str | None = None
    separator: str | None = None
    quoting: bool | None = None
    header: bool | None = None
    decimal: str | None = None
    roles: Mapping[str, str] = field(default_factory=dict)  # the column that the user named for each
    own_settings: Collection[str] = ()  # the roles that have a setting of their own, such as text_column
    # Each table that is read hands this a function that sums up its use.
    report: Callable[[Callable[[], dict[str, Any]]], None] = field(default=lambda _: None, repr=False)

    def setting_for(self, role: str) -> str:
        return f"{role}_column" if role in self.own_settings else f'roles="{role}=COLUMN"'


_read_options: ContextVar[ReadOptions] = ContextVar("read options", default=ReadOptions())  # noqa: B039 - it is frozen
_owner: ContextVar[str | None] = ContextVar("owner", default=None)
_work_folder: ContextVar[Callable[[], Path | None] | None] = ContextVar("work folder", default=None)
_identify: Callable[[], str] | None = None
_limits: "Limits | None" = None
# In a lane's worker: asks the other lane to free this many bytes, and returns once it has or cannot.
memory_request: ContextVar[Callable[[int], None] | None] = ContextVar("memory request", default=None)
model_listeners: list[Callable[[Sequence[Loaded]], None]] = []  # called when a model is loaded or dropped


@contextmanager
def set_within(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def current_owner() -> str:
    """A name that is safe as part of a file name. It is empty for the host."""
    if (owner := _owner.get()) is not None:
        return owner
    return _identify() if _identify else HOST


@contextmanager
def acting_for(owner: str) -> Iterator[None]:
    with set_within(_owner, owner):
        yield


def identify_with(identify: Callable[[], str] | None) -> None:
    """In a shared server, ask this function who is calling, so that no thread is the host by default."""
    global _identify
    _identify = identify


def enforce_limits(limits: "Limits | None") -> None:
    """Hold every visitor in this process to these limits."""
    global _limits
    _limits = limits


def visitor_limits() -> "Limits | None":
    """The limits on the caller. The host has none."""
    return _limits if _limits and current_owner() != HOST else None


def require_model(name: str) -> None:
    limits = visitor_limits()
    if limits and name not in limits.models:
        raise CutawayError(
            f"This demo does not run {name[:100]!r}. Choose from: {listing(limits.models, most=30)}. "
            "Cutaway on your own machine runs any model."
        )


@contextmanager
def inside_run(find_work_folder: Callable[[], Path | None]) -> Iterator[None]:
    with set_within(_work_folder, find_work_folder):
        yield


def is_inside_run() -> bool:
    """Only a run may write to the store's cache. A library call leaves the store alone."""
    return _work_folder.get() is not None


def work_folder() -> Path | None:
    """Where a run keeps checkpoints. None outside a run, and for one with no key, such as a run on a model object."""
    find = _work_folder.get()
    return find() if find else None


def read_options() -> ReadOptions:
    return _read_options.get()


@contextmanager
def reading_with(options: ReadOptions) -> Iterator[None]:
    with set_within(_read_options, options):
        yield
