"""SLHF: Stackelberg learning from human feedback."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.slhf.solvers import bradley_terry, nash, stackelberg
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["bradley_terry", "nash", "stackelberg"]
