"""Files as tables, arrays and images."""
