"""SteerMoE: finds the experts behind a behaviour in a mixture of experts, and switches them on or off."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.steermoe.detection import Detection, detect_experts
    from cutaway.engine.methods.steermoe.judges import Judge, known_answers, rate_change
    from cutaway.engine.methods.steermoe.pairs import Pairs
    from cutaway.engine.methods.steermoe.plans import Expert, Layout, Plan, Profile
    from cutaway.engine.methods.steermoe.routers import Mixture, Recorder, Routes
    from cutaway.engine.methods.steermoe.scoring import Scorer
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "Detection",
    "Expert",
    "Judge",
    "Layout",
    "Mixture",
    "Pairs",
    "Plan",
    "Profile",
    "Recorder",
    "Routes",
    "Scorer",
    "detect_experts",
    "known_answers",
    "rate_change",
]
