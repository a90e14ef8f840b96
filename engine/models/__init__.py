"""Loading models and looking inside them."""
