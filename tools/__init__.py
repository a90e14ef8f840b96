"""Makes what ships: recorded runs, covers and generated docs."""
