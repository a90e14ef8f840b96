"""MLC: a consistency loss that carries a rule taught in English into other languages."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.mlc.losses import ConsistencyLoss, anchored_loss, singular_value_loss

__all__ = ["ConsistencyLoss", "anchored_loss", "singular_value_loss"]
__getattr__ = lazy_names(__name__, ConsistencyLoss="losses", anchored_loss="losses", singular_value_loss="losses")
