"""Tables as prompts, pairs and samples."""
