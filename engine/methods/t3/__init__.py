"""Trust The Typical: a guard that learns from safe text alone, and flags what lies far from it."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.guards import Verdict
    from cutaway.engine.methods.t3.guard import Explanation, Guard
    from cutaway.engine.methods.t3.streaming import GuardedStream, StopWhenUnusual
    from cutaway.engine.methods.t3.texts import FitReport
    from cutaway.engine.models.chat_api import chat_stream
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["Explanation", "FitReport", "Guard", "GuardedStream", "StopWhenUnusual", "Verdict", "chat_stream"]
