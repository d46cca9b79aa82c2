"""Fetches Python packages that a build lacks into the cache, and not into the environment."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

from tools import cache


def fetch(requirement: str) -> Path:
    """Returns the directory that holds `name==version`, installing it on first use."""
    target = cache.directory() / requirement.replace("==", "-")
    if not target.exists():
        with tempfile.TemporaryDirectory(dir=cache.directory()) as scratch:
            fetched = Path(scratch, "packages")
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
            if subprocess.run([*pip, "--target", fetched, requirement]).returncode != 0:
                raise SystemExit(
                    f"The build needs {requirement}, and pip could not fetch it: see above.\n"
                    "Check the network, or install that package into the environment yourself."
                )
            with contextlib.suppress(OSError):  # Another build got there first.
                fetched.rename(target)
    return target


def borrow(requirement: str) -> None:
    """Has this process import that version in place of any installed one."""
    sys.path.insert(0, str(fetch(requirement)))
