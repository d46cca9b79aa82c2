load("//tools:options.bzl", "COPTS")

# What shape functions and kernels both know of the ops.
cc_library(
    name = "headers",
    hdrs = glob(["*.h"]),
    visibility = ["//kernels:__pkg__"],
    deps = ["@tensorflow//:framework"],
)

# Op definitions and shape functions. Saved graphs depend on them: add, but never change.
cc_library(
    name = "ops",
    srcs = glob(["*.cc"]),
    copts = COPTS,
    linkstatic = True,
    visibility = ["//:__pkg__"],
    deps = [":headers"],
    alwayslink = True,
)
