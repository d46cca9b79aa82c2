load("//tools:options.bzl", "COPTS")

SANITIZERS = [
    "-fsanitize=address,alignment,shift,signed-integer-overflow,integer-divide-by-zero",
    "-fno-sanitize-recover=all",
]

# The CUDA kernels as the host runs them.
cc_library(
    name = "simulation",
    srcs = [
        "simulated_libraries.cc",
        "//kernels:simulated_sources",
    ],
    copts = COPTS + SANITIZERS + [
        "-O1",
        "-g1",
    ],
    linkopts = SANITIZERS,
    linkstatic = True,
    deps = ["//kernels:cuda_headers"],
    alwayslink = True,
)

# For checks.py.
cc_binary(
    name = "libsimulated_kernels.so",
    srcs = ["c_api.cc"],
    copts = COPTS + ["-O1"],
    linkshared = True,
    deps = [":simulation"],
)

# For the ordinary tests, which load it beside the package's own library.
cc_binary(
    name = "libsimulated_ops.so",
    srcs = ["simulated_platform.cc"],
    copts = COPTS,
    linkshared = True,
    deps = [
        ":simulation",
        "//kernels:tensorflow/gpu",
    ],
)
