"""Errors that a user can act on, and the wording that they share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any


class CutawayError(Exception):
    """Something that the user can fix. The message says what was found and what to do."""


class InputError(CutawayError, ValueError):
    """A bad argument to a library call. scikit-learn, and code written for it, expects a ValueError."""


class AmbiguityError(CutawayError):
    """A file can be read in several ways. `question` is the role or the setting that decides among `choices`."""

    def __init__(self, message: str, question: str = "", choices: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.question, self.choices = question, list(choices)


class WrongModelError(CutawayError):
    """Something fitted on one model was used with another."""


class Cancelled(BaseException):
    """The job was cancelled. Like KeyboardInterrupt, it passes through `except Exception`."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    names = list(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {listing(names, most=30)}."


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    shown = [str(item)[:60] for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def explain(error: Exception) -> str:
    """Any failure as a sentence, for where no traceback can be shown."""
    if isinstance(error, CutawayError):
        return str(error)
    return f"The run failed unexpectedly ({type(error).__name__}: {first_line(error)})."


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__
