"""CaPPO: contraction-aware PPO."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.cappo.loss import CaPPOLoss, minimum_norm_weights
    from cutaway.engine.methods.cappo.measures import (
        Comparison,
        ReferenceModel,
        self_bleu,
        support_retention,
        support_threshold,
        variety,
    )
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "CaPPOLoss",
    "Comparison",
    "ReferenceModel",
    "minimum_norm_weights",
    "self_bleu",
    "support_retention",
    "support_threshold",
    "variety",
]
