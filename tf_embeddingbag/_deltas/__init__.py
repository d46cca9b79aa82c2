"""Deltas of a whole model."""
