"""Prints the C++ sources of the folders of kernels/ that start with the arguments."""

import runpy
import sys
from pathlib import Path

KERNELS = Path(__file__).resolve().parents[1] / "kernels"
FOLDERS: dict[str, list[str]] = runpy.run_path(str(KERNELS / "folders.bzl"))["FOLDERS"]


def sources(*prefixes: str) -> list[Path]:
    """Relative to the repository's root."""
    folders = (KERNELS / folder for folder in FOLDERS if folder.startswith(prefixes))
    return sorted(file.relative_to(KERNELS.parent) for f in folders for file in f.glob("*.c[cu]"))


if __name__ == "__main__":
    print(*sources(*sys.argv[1:]))
