"""How a running experiment reports. Every call is also a point at which it can be cancelled."""

from collections.abc import Callable
from typing import Any


class Progress:
    """Shows nothing. Subclass it to listen, and raise from `check` to stop the run."""

    def check(self) -> None:
        """Raise if the run should stop."""

    def stage(self, name: str, done: float | None = None, total: float | None = None) -> None:
        """What is happening now, and how far along it is."""
        self.check()

    def curve(self, name: str, x: float, y: float) -> None:
        """One more point of a live line chart."""
        self.check()

    def text(self, name: str, text: str) -> None:
        """The whole of a growing text, such as a reply being generated."""
        self.check()

    def preview(self, build: Callable[[], Any]) -> None:
        """A partial `Output` for the experiment's own figure. It is built only when someone is watching."""
        self.check()


SILENT = Progress()
