"""Circuits before and after RL fine-tuning, by edge attribution patching."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.circuits.attribution import Circuit, choose_samples, list_edges
    from cutaway.engine.methods.circuits.statistics import edge_statistics, ratio_intervals
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["Circuit", "choose_samples", "edge_statistics", "list_edges", "ratio_intervals"]
