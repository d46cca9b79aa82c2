"""Copies of the checkout, and new environments to install them into."""

import functools
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tools import configure, pypi

UV = "uv==0.13.15"
FOR_THE_INSTALLED_TENSORFLOW = [
    "--no-build-isolation",
    "--no-deps",
    "--force-reinstall",
    "--no-cache-dir",
]

TRAIN = """
import sys

import movielens
import tf_embeddingbag as eb

assert eb.__file__.startswith(sys.prefix), eb.__file__
data = movielens.MovieLens.load()
error, _ = movielens.train_and_score(data, epochs=1)
print(error / movielens.baseline_errors(data)["mean rating"])
"""


def process_environment(**variables):
    """Byte-compiling all of TensorFlow takes long, and so does doing it anew at each import."""
    unwanted = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    inherited = {name: value for name, value in os.environ.items() if name not in unwanted}
    return {**inherited, "PIP_COMPILE": "0", **variables}


def run(*command, cwd=None, check=True, **variables):
    """Returns the result, with both streams in `stderr` if it failed."""
    variables = process_environment(**variables)
    result = subprocess.run(
        command, cwd=cwd, env=variables, capture_output=True, text=True, errors="replace"
    )
    if result.returncode != 0:
        result.stderr += result.stdout
        assert not check, f"{shlex.join(map(str, command))} failed:\n{result.stderr[-6000:]}"
    return result


@functools.cache
def uv():
    """It links packages from its cache, so that only the first TensorFlow takes time."""
    return pypi.fetch(UV) / "bin/uv"


def pinned(package):
    lines = (configure.ROOT / "requirements-dev.txt").read_text().splitlines()
    return next(line for line in lines if line.split("==")[0] == package)


def copy_checkout(destination):
    """What git tracks or would track, as it is now."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in run(*listing, cwd=configure.ROOT).stdout.split("\0"):
        if (configure.ROOT / name).is_file():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(configure.ROOT / name, destination / name)
    return destination


class Environment:
    def __init__(self, directory):
        self.directory = directory
        self.python = directory / "bin/python"

    @classmethod
    def create(cls, directory, *requirements, python=sys.executable):
        run(uv(), "venv", "--clear", "--python", python, directory)
        environment = cls(directory)
        environment.add(*requirements)
        return environment

    @property
    def packages(self):
        return next(self.directory.glob("lib/python*/site-packages"))

    def add(self, *requirements):
        run(uv(), "pip", "install", "--python", self.python, *requirements)

    def pip_install(self, *arguments, **options):
        return run(self.python, "-m", "pip", "install", *arguments, **options)

    def assert_that_the_demo_trains(self):
        script = Path(shutil.copy(configure.ROOT / "examples/movielens.py", self.directory))
        relative_error = run(self.python, "-c", TRAIN, cwd=script.parent).stdout.split()[-1]
        assert float(relative_error) < 0.9
