load("@cuda//:toolkit.bzl", "ARCHITECTURES")

# Everything that goes into the Python package's lib/ directory.
filegroup(
    name = "runtime",
    srcs = [
        ":libtf_embeddingbag.so",
        "@cuda//:build_info.json",
        "@highway//:libhwy.so.1",
    ],
)

cc_binary(
    name = "libtf_embeddingbag.so",
    linkopts = ["-Wl,-rpath,$$ORIGIN"],
    linkshared = True,
    # TensorFlow exports part of an older Highway. Ours must come first in the search order.
    deps = [
        "@highway",  # do not sort
        "//kernels:tensorflow/cpu",
        "//kernels:tensorflow/table",
        "//kernels:tensorflow/xla",
        "//ops",
    ] + (["//kernels:gpu"] if ARCHITECTURES else []),
)
