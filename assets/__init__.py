"""Theme, logo, example inputs and recorded runs."""
