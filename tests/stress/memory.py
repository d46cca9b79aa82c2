"""Measures and caps the memory of this process."""

import contextlib
import re
import resource
from pathlib import Path


def status(field):
    """In bytes."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def reset_peak():
    Path("/proc/self/clear_refs").write_text("5")


@contextlib.contextmanager
def cap(spare_bytes):
    """Limits the address space, as `ulimit -v` does, to this much more than is in use."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + spare_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
