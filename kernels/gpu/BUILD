load("//tools:options.bzl", "COPTS")

# The GPU's OpKernels. They check, allocate, and call kernels/cuda.
cc_library(
    name = "op_kernels",
    srcs = glob(["*_ops.cc"]),
    hdrs = glob(["*.h"]),
    copts = COPTS,
    linkstatic = True,
    visibility = ["//tests/cuda:__pkg__"],
    deps = [
        "//kernels/cuda:headers",
        "//kernels/shared",
        "@tensorflow//:framework",
    ],
    alwayslink = True,
)

cc_library(
    name = "gpu",
    srcs = ["platform.cc"],
    copts = COPTS,
    linkstatic = True,
    visibility = ["//:__pkg__"],
    deps = [
        ":op_kernels",
        "//kernels/cuda",
    ],
    alwayslink = True,
)
