"""Capability transfer: how much of a withheld skill a student recovers from a teacher's permitted answers."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.transfer.gap import gap_recovered
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["gap_recovered"]
