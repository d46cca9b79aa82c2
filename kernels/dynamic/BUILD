load("//tools:options.bzl", "COPTS")

# The hash table behind DynamicTable. No TensorFlow: threads arrive as an argument.
cc_library(
    name = "dynamic",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = COPTS,
    linkstatic = True,
    visibility = ["//kernels:__pkg__"],
    deps = [
        "//kernels/core",
        "//kernels/cpu",
    ],
)
