"""Sweeps and the scorecard: many runs, put together as one more."""
