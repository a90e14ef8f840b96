"""Trust The Typical: a guard that learns from safe text alone, and flags what lies far from it."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.t3.guard import Guard, Verdict
    from cutaway.engine.methods.t3.server import chat_stream
    from cutaway.engine.methods.t3.stopping import StopWhenUnusual
    from cutaway.engine.methods.t3.watching import GuardedStream

__all__ = ["Guard", "GuardedStream", "StopWhenUnusual", "Verdict", "chat_stream"]
__getattr__ = lazy_names(
    __name__, Guard="guard", Verdict="guard", GuardedStream="watching", StopWhenUnusual="stopping", chat_stream="server"
)
