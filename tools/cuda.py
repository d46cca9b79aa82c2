"""Finds the CUDA toolkit, and chooses the GPUs to compile for."""

import os
import re
from pathlib import Path

from tools import conda

# TensorFlow's wheels use CUDA 12.
VERSION = "12.9"
PACKAGES = ("cuda-nvcc-impl", "cuda-nvcc-tools", "cuda-cudart-dev")
# A GPU runs the code of any earlier architecture with the same major version.
ARCHITECTURES = "75,80,86,89,90,100,120"


def requested() -> str | None:
    """The architectures that the environment asks for, or None for a build without CUDA."""
    choice = os.environ.get("TF_EMBEDDINGBAG_CUDA", "")
    return {"": None, "0": None, "1": ARCHITECTURES}.get(choice, choice)


def find_toolkit() -> Path:
    own = os.environ.get("TF_EMBEDDINGBAG_CUDA_HOME")
    prefix = Path(own).absolute() if own else conda.install(PACKAGES[0], VERSION, PACKAGES[1:])
    if not (prefix / "bin/nvcc").exists():
        raise SystemExit(f"{prefix} must be a CUDA {VERSION} toolkit, but has no bin/nvcc.")
    return prefix


def include_directory() -> Path:
    return next(find_toolkit().glob("**/include/cuda_runtime.h")).parent


def settings(architectures: str | None) -> dict[str, str]:
    """What tools/repositories.bzl needs to know."""
    if architectures is None:
        return {"EB_CUDA_ARCHITECTURES": ""}
    if not re.fullmatch(r"\d{2,3}(,\d{2,3})*", architectures):
        raise SystemExit(
            f"CUDA architectures must be a list such as {ARCHITECTURES}, not {architectures!r}."
        )
    return {"EB_CUDA_ARCHITECTURES": architectures, "EB_CUDA_HOME": str(find_toolkit())}
