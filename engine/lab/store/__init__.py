"""Stored runs and inputs: how they are written, labelled, found and removed."""
