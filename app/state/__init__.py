"""What a page keeps in its address."""
