"""GraphShield: flags a prompt by how refusal-related content routes through a model."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.guards import Verdict
    from cutaway.engine.methods.graphshield.detector import Detector, Inspection
    from cutaway.engine.methods.graphshield.extraction import Trace, trace_prompt
    from cutaway.engine.methods.graphshield.graph import Graph, Sparsity, build_graph, strongest_route
    from cutaway.engine.methods.graphshield.validation import CrossValidation
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "CrossValidation",
    "Detector",
    "Graph",
    "Inspection",
    "Sparsity",
    "Trace",
    "Verdict",
    "build_graph",
    "strongest_route",
    "trace_prompt",
]
