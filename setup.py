"""Has `pip install .` run the Bazel build. Everything else is in pyproject.toml."""

import importlib.metadata
import sys
from pathlib import Path

import setuptools
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))

from tools import build_runtime


class BuildWithBazel(build_ext):
    def run(self) -> None:
        root = Path(__file__).parent if self.inplace else Path(self.build_lib)
        build_runtime.build_in_isolation(root / "tf_embeddingbag/lib")


class PlatformDistribution(setuptools.Distribution):
    def has_ext_modules(self) -> bool:
        return True


def tensorflow_requirement() -> str:
    """TensorFlow's C++ interface changes with each minor version."""
    for name in ("tensorflow", "tensorflow-cpu"):
        try:
            major, minor = importlib.metadata.version(name).split(".")[:2]
        except importlib.metadata.PackageNotFoundError:
            continue
        return f"{name}=={major}.{minor}.*"
    raise SystemExit("Install TensorFlow first, or build without --no-build-isolation.")


setuptools.setup(
    cmdclass={"build_ext": BuildWithBazel},
    distclass=PlatformDistribution,
    install_requires=[tensorflow_requirement(), "keras>=3.12"],
)
