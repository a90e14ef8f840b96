"""SLHF: Stackelberg learning from human feedback."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.slhf.solvers import bradley_terry, nash, stackelberg

__all__ = ["bradley_terry", "nash", "stackelberg"]
__getattr__ = lazy_names(__name__, bradley_terry="solvers", nash="solvers", stackelberg="solvers")
