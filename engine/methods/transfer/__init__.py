"""Capability transfer: how much of a withheld skill a student recovers from a teacher's permitted answers."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.transfer.gap import gap_recovered

__all__ = ["gap_recovered"]
__getattr__ = lazy_names(__name__, gap_recovered="gap")
