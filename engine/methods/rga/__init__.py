"""RGA: removes a backdoor from a text classifier without moving it to another class."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.rga.losses import ascent_weight, drift, npo_loss

__all__ = ["ascent_weight", "drift", "npo_loss"]
__getattr__ = lazy_names(__name__, ascent_weight="losses", drift="losses", npo_loss="losses")
