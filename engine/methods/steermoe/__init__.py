"""SteerMoE: finds the experts behind a behaviour in a mixture of experts, and switches them on or off."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.steermoe.lab.profile import Profile
    from cutaway.engine.methods.steermoe.plans import Plan
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["Plan", "Profile"]
