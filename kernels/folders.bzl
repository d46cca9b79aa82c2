"""The folders of C++, each with what it may include beside what those may.

This is the one list of sources. Bazel builds a library of each folder, and tools/sources.py reads
it as Python, for the builds and checks that do without Bazel.
"""

FOLDERS = {
    # Views, pooling arithmetic and update rules, for every device.
    "core": [],
    # The CPU's kernels. Threads arrive as an argument.
    "cpu/runtime": ["core", "@highway"],
    "cpu/group": ["cpu/runtime"],
    "cpu/simd": ["cpu/group"],
    "cpu/lookup": ["cpu/simd"],
    "cpu/sums": ["cpu/simd"],
    "cpu/update": ["cpu/lookup", "cpu/sums"],
    "cpu/routed": ["cpu/sums"],
    "cpu/retrieval": ["cpu/simd"],
    # The hash table behind DynamicTable.
    "table": ["cpu/update"],
    # The CUDA kernels. A stream and scratch memory arrive as an argument.
    "cuda/runtime": ["core", "@cuda//:headers"],
    "cuda/group": ["cuda/runtime"],
    "cuda/combine": ["cuda/runtime"],
    "cuda/lookup": ["cuda/combine", "cuda/group"],
    "cuda/sums": ["cuda/combine", "cuda/group"],
    "cuda/update": ["cuda/lookup"],
    "cuda/routed": ["cuda/combine", "cuda/group"],
    # All that includes TensorFlow. Readers check inputs and allocate outputs, for every device.
    "tensorflow/readers": ["cpu/runtime", "//ops:headers", "@tensorflow//:framework"],
    "tensorflow/cpu": ["tensorflow/readers", "cpu/retrieval", "cpu/routed", "cpu/update"],
    "tensorflow/table": ["tensorflow/cpu", "table"],
    "tensorflow/xla": ["tensorflow/cpu"],
    "tensorflow/gpu": ["tensorflow/readers", "cuda/routed", "cuda/sums", "cuda/update"],
}
