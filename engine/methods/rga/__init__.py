"""RGA: removes a backdoor from a text classifier without moving it to another class."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.rga.learner import Learner
    from cutaway.engine.methods.rga.suspects import (
        FEWEST_POISONED,
        Suspects,
        add_trigger,
        class_numbers,
        find_suspects,
        holds_trigger,
    )
    from cutaway.engine.methods.rga.unlearning import Repair, ascent_weight, rga_loss, unlearn
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "FEWEST_POISONED",
    "Learner",
    "Repair",
    "Suspects",
    "add_trigger",
    "ascent_weight",
    "class_numbers",
    "find_suspects",
    "holds_trigger",
    "rga_loss",
    "unlearn",
]
