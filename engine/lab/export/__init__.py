"""Runs as files, code, bundles and reports."""
