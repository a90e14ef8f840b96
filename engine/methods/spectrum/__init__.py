"""Spectrum Tuning: measure how well a model spreads over many right answers, and train it to."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.spectrum.measures import Measures, expected_yield, js_divergence
    from cutaway.engine.methods.spectrum.tuning import Item, SpectrumLoss, Task
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["Item", "Measures", "SpectrumLoss", "Task", "expected_yield", "js_divergence"]
