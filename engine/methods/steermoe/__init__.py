"""SteerMoE: finds the experts behind a behaviour in a mixture of experts, and switches them on or off."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.steermoe.plans import Plan
    from cutaway.engine.methods.steermoe.profile import Profile

__all__ = ["Plan", "Profile"]
__getattr__ = lazy_names(__name__, Plan="plans", Profile="profile")
