"""Compiles sources with nvcc."""

load("@cuda//:toolkit.bzl", "ARCHITECTURES", "HOST_COMPILER", "NVCC")

# tests/cuda/standalone.py reads this list too.
NVCC_FLAGS = [
    "-std=c++17",
    "-O3",
    "-DNDEBUG",
    "--extended-lambda",
    "--expt-relaxed-constexpr",
    "--x=cu",
    "--Werror=cross-execution-space-call",
    "-Xcompiler=-fPIC,-fvisibility=hidden",
    "-Xfatbin=-compress-all",
    "--resource-usage",
]

def _architecture_flags():
    flags = ["-gencode=arch=compute_{0},code=sm_{0}".format(each) for each in ARCHITECTURES]

    # A later GPU's driver compiles the PTX of the last.
    return flags + ["-gencode=arch=compute_{0},code=compute_{0}".format(each) for each in ARCHITECTURES[-1:]]

def _cuda_objects(context):
    headers = depset(
        context.files.hdrs,
        transitive = [dep[CcInfo].compilation_context.headers for dep in context.attr.deps],
    )
    objects, reports = [], []
    for source in context.files.srcs:
        objects.append(context.actions.declare_file(source.basename + ".pic.o"))
        reports.append(context.actions.declare_file(source.basename + ".resources"))
        context.actions.run_shell(
            inputs = depset([source], transitive = [headers]),
            outputs = [objects[-1], reports[-1]],
            command = 'report=$1; shift; "$@" > "$report" 2>&1 || { grep -v -e ^ptxas -e spill "$report"; exit 1; }',
            arguments = [reports[-1].path, NVCC, "-ccbin", HOST_COMPILER, "-I.", "-c", source.path, "-o", objects[-1].path] + NVCC_FLAGS + _architecture_flags(),
            mnemonic = "Nvcc",
            progress_message = "Compiling %s for GPUs" % source.short_path,
            use_default_shell_env = True,
        )
    return [DefaultInfo(files = depset(objects)), OutputGroupInfo(resources = depset(reports))]

cuda_objects = rule(
    doc = "An object for each source. The output group `resources` tells each kernel's registers.",
    implementation = _cuda_objects,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = True),
        "srcs": attr.label_list(allow_files = True),
    },
)
