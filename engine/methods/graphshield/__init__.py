"""GraphShield: flags a prompt by how refusal-related content routes through a model."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.graphshield.detector import Detector, Verdict

__all__ = ["Detector", "Verdict"]
__getattr__ = lazy_names(__name__, Detector="detector", Verdict="detector")
