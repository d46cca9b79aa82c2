"""Builds kernels/cuda with nvcc alone, checks it on the GPU, and races it against PyTorch."""

import argparse
import ast
import concurrent.futures
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tools.sources import sources

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / "build/cuda-standalone"
LIBRARY = BUILT / "libkernels.so"
STEPS = ["build", "check", "sanitize", "race"]


def run(*command, **environment):
    settings = {**os.environ, "KERNELS_LIBRARY": str(LIBRARY), **environment}
    if subprocess.run(command, cwd=ROOT, env=settings).returncode != 0:
        sys.exit(f"This failed: {' '.join(map(str, command))}")


def need(program):
    return shutil.which(program) or sys.exit(f"{program} is not on PATH. It is part of CUDA.")


def build(architecture):
    """With the flags of the Bazel build."""
    listed = re.search(r"NVCC_FLAGS = (\[.*?\])", (ROOT / "tools/cuda.bzl").read_text(), re.DOTALL)
    flags = [flag for flag in ast.literal_eval(listed[1]) if flag != "--resource-usage"]
    nvcc = [need("nvcc"), f"-arch={architecture}"]
    files = [*sources("cuda/"), Path("tests/cuda/c_api.cc")]
    BUILT.mkdir(parents=True, exist_ok=True)

    def compile_one(source):
        run(*nvcc, *flags, "-lineinfo", "-I.", "-c", source, "-o", BUILT / f"{source.stem}.o")
        return BUILT / f"{source.stem}.o"

    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        run(*nvcc, "-shared", *pool.map(compile_one, files), "-ldl", "-o", LIBRARY)


def find_cublas():
    """The environment in which the checks, which do not import PyTorch, find PyTorch's cuBLAS."""
    found = [file for path in sys.path for file in Path(path).glob("nvidia/*/lib/libcublas.so.*")]
    paths = [os.environ.get("LD_LIBRARY_PATH"), *(str(file.parent) for file in found)]
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, paths))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--architecture", default="native", help="as nvcc's -arch")
    arguments = parser.parse_args()
    checks = [sys.executable, "-m", "unittest", "--failfast", "tests.cuda.checks"]
    actions = {
        "build": lambda: build(arguments.architecture),
        "check": lambda: run(*checks, **find_cublas()),
        "sanitize": lambda: run(
            need("compute-sanitizer"), "--error-exitcode=1", *checks, **find_cublas()
        ),
        "race": lambda: run(sys.executable, "-m", "tests.cuda.race", **find_cublas()),
    }
    for step in arguments.steps:
        start = time.monotonic()
        actions[step]()
        print(f"{step}: done in {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
