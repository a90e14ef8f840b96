"""The app's queue, and the worker processes that run its jobs."""
