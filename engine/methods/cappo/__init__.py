"""CaPPO: contraction-aware PPO."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.cappo.measures import self_bleu, support_retention
    from cutaway.engine.methods.cappo.update import minimum_norm_weights
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["minimum_norm_weights", "self_bleu", "support_retention"]
