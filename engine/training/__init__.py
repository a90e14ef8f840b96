"""The shared training loop, and tiny language models trained from scratch."""
