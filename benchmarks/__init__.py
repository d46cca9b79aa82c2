"""Races the kernels against their peers. docs/benchmarks.md describes the method."""
