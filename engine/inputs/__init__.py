"""Users' files, read into clean tables."""
