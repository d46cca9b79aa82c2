load("//tools:options.bzl", "COPTS")

# What the OpKernels of all devices share: checks, the wording of errors, variables and outputs.
cc_library(
    name = "shared",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = COPTS,
    linkstatic = True,
    visibility = ["//kernels:__subpackages__"],
    deps = [
        "//kernels:attributes",
        "//kernels/core",
        "//kernels/cpu",
        "@tensorflow//:framework",
    ],
)
