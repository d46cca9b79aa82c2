"""Compiler options for all of the project's C++."""

# No -march: Highway compiles each kernel for several instruction sets and picks one at run time.
COPTS = [
    "-std=c++17",
    "-O3",
    # These two change no result. They let loops with roots and comparisons vectorize.
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fvisibility=hidden",
    "-fvisibility-inlines-hidden",
    "-Wall",
]
