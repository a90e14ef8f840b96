"""The figures in the methods' docs."""
