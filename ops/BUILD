load("//tools:options.bzl", "COPTS")

# Op definitions and shape functions. Saved graphs depend on them: add, but never change.
cc_library(
    name = "ops",
    srcs = glob(["*.cc"]),
    copts = COPTS,
    linkstatic = True,
    visibility = ["//:__pkg__"],
    deps = [
        "//kernels:attributes",
        "@tensorflow//:framework",
    ],
    alwayslink = True,
)
