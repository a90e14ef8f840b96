"""Settings, experiments and results, and how one becomes the other."""
