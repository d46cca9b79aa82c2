"""Compiler options for all of the project's C++."""

# No -march: Highway compiles each kernel for several instruction sets and picks one at run time.
COPTS = [
    "-std=c++17",
    "-O3",
    "-fvisibility=hidden",
    "-fvisibility-inlines-hidden",
    "-Wall",
]
