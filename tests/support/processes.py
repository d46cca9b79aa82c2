"""Runs Python in a new process, for settings that are read only at start-up or for its memory."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_python(*arguments, cwd=ROOT, check=True, prefix=(), **environment):
    result = subprocess.run(
        [*prefix, sys.executable, *arguments],
        cwd=cwd,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )
    assert not check or result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result


def resident_bytes(field="VmRSS"):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_growth(function):
    """The bytes by which resident memory peaks above its level before the call."""
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_bytes()
    function()
    return resident_bytes("VmHWM") - before
