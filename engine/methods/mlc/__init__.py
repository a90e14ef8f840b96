"""MLC: a consistency loss that carries a rule taught in English into other languages."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.mlc.losses import (
        ConsistencyLoss,
        anchored_loss,
        prompt_states,
        singular_value_loss,
        singular_values,
        states_and_answer_loss,
    )
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "ConsistencyLoss",
    "anchored_loss",
    "prompt_states",
    "singular_value_loss",
    "singular_values",
    "states_and_answer_loss",
]
