"""Turns any form of ids, weights and options into checked `Bags` and a `Pooling`."""
