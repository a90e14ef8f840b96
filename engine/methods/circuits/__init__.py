"""Circuits before and after RL fine-tuning, by edge attribution patching."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.circuits.attribution import Circuit
    from cutaway.engine.methods.circuits.statistics import edge_statistics

__all__ = ["Circuit", "edge_statistics"]
__getattr__ = lazy_names(__name__, Circuit="attribution", edge_statistics="statistics")
