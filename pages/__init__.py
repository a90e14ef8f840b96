"""One page per method, named as its engine folder is, with a `render()` function."""
