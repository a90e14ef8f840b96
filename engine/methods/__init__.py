"""One folder per method. The catalog finds each by its `settings.METHOD`."""
