"""SLHF: Stackelberg learning from human feedback."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.slhf.game import Roles, StackelbergGame, refine
    from cutaway.engine.methods.slhf.judges import Judge, PairJudge, make_judge
    from cutaway.engine.methods.slhf.solvers import bradley_terry, learn_table, nash, rlhf, stackelberg
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "Judge",
    "PairJudge",
    "Roles",
    "StackelbergGame",
    "bradley_terry",
    "learn_table",
    "make_judge",
    "nash",
    "refine",
    "rlhf",
    "stackelberg",
]
