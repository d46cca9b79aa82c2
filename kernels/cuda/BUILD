load("//tools:cuda.bzl", "cuda_objects")
load("//tools:options.bzl", "COPTS")

# The CUDA kernels. No TensorFlow: a stream and scratch memory arrive as an argument.

package(default_visibility = [
    "//kernels:__subpackages__",
    "//tests/cuda:__pkg__",
])

HOST_SOURCES = [
    "cublas.cc",
    "device.cc",
    "multiplier.cc",
]

KERNELS = glob(
    ["*.cc"],
    exclude = HOST_SOURCES,
)

cc_library(
    name = "headers",
    hdrs = glob(["*.h"]),
    deps = [
        "//kernels/core",
        "@cuda//:headers",
    ],
)

cuda_objects(
    name = "objects",
    srcs = KERNELS + ["cub.cu"],
    deps = [":headers"],
)

cc_library(
    name = "cuda",
    srcs = HOST_SOURCES + [":objects"],
    copts = COPTS,
    linkstatic = True,
    deps = [
        ":headers",
        "@cuda//:runtime",
    ],
)

# All but the seams to CUB and cuBLAS. An ordinary compiler turns these into their simulation.
filegroup(
    name = "portable_sources",
    srcs = KERNELS + [
        "device.cc",
        "multiplier.cc",
    ],
)
