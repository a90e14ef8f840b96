"""The method in the lab: its settings, experiments and figures."""
