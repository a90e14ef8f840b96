"""Spectrum Tuning: measure how well a model spreads over many right answers, and train it to."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.spectrum.measures import expected_yield, js_divergence

__all__ = ["expected_yield", "js_divergence"]
__getattr__ = lazy_names(__name__, expected_yield="measures", js_divergence="measures")
