"""GraphShield: flags a prompt by how refusal-related content routes through a model."""
