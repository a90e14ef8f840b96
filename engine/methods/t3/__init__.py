"""Trust The Typical: a guard that learns from safe text alone, and flags what lies far from it."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.t3.guard import Guard, Verdict
    from cutaway.engine.methods.t3.server import chat_stream
    from cutaway.engine.methods.t3.stopping import StopWhenUnusual
    from cutaway.engine.methods.t3.watching import GuardedStream
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["Guard", "GuardedStream", "StopWhenUnusual", "Verdict", "chat_stream"]
