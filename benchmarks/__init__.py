"""Measurements of the targets in the docs. Run each as `python -m benchmarks.NAME` from the root."""
