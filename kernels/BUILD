load("//tools:options.bzl", "COPTS")

cc_library(
    name = "attributes",
    hdrs = ["attributes.h"],
    visibility = [
        "//kernels:__subpackages__",
        "//ops:__pkg__",
    ],
    deps = ["@tensorflow//:framework"],
)

# The CPU's OpKernels. They check, allocate, and call the level below.
cc_library(
    name = "kernels",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["attributes.h"],
    ),
    copts = COPTS,
    linkstatic = True,
    visibility = ["//:__pkg__"],
    deps = [
        ":attributes",
        "//kernels/core",
        "//kernels/cpu",
        "//kernels/dynamic",
        "//kernels/shared",
        "@tensorflow//:framework",
    ],
    alwayslink = True,
)
