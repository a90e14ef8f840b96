"""GraphShield: flags a prompt by how refusal-related content routes through a model."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.graphshield.detector import Detector, Verdict
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["Detector", "Verdict"]
