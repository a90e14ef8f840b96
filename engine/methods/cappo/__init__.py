"""CaPPO: contraction-aware PPO."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.cappo.measures import self_bleu, support_retention
    from cutaway.engine.methods.cappo.update import minimum_norm_weights

__all__ = ["minimum_norm_weights", "self_bleu", "support_retention"]
__getattr__ = lazy_names(__name__, minimum_norm_weights="update", self_bleu="measures", support_retention="measures")
