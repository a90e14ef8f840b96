"""The plot theme, and plots that methods share."""
