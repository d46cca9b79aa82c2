# Plain C++ that every device shares. No TensorFlow and no Highway.
cc_library(
    name = "core",
    hdrs = glob(["*.h"]),
    visibility = ["//kernels:__subpackages__"],
)
