"""Experiments, results, the store and jobs. Knows no method by name."""
