load("//tools:options.bzl", "COPTS")

# The CPU kernels. No TensorFlow: threads arrive as an argument.
cc_library(
    name = "cpu",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = COPTS,
    linkstatic = True,
    local_defines = [
        # Wider instruction sets add nothing that these kernels use, and the scalable vectors of
        # SVE and RISC-V cannot be kept in arrays.
        "HWY_DISABLED_TARGETS=\\(" + "\\|".join([
            "HWY_SSSE3",
            "HWY_AVX3_DL",
            "HWY_AVX3_ZEN4",
            "HWY_AVX3_SPR",
            "HWY_AVX10_2",
            "HWY_NEON_BF16",
            "HWY_ALL_SVE",
            "HWY_RVV",
        ]) + "\\)",
    ],
    # Highway includes a kernel's source file once for each instruction set.
    textual_hdrs = glob(["simd_*.cc"]),
    visibility = ["//kernels:__subpackages__"],
    deps = [
        "//kernels/core",
        "@highway",
    ],
)
