"""Runs a command in a network of its own, which nothing else can reach. It needs Linux."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

# Goes before the command.
PREFIX = ["unshare", "--map-root-user", "--net", sys.executable, os.path.abspath(__file__)]
_SET_FLAGS, _UP = 0x8914, 1  # SIOCSIFFLAGS and IFF_UP.


def is_available() -> bool:
    """Containers often forbid it."""
    if shutil.which(PREFIX[0]) is None:
        return False
    return subprocess.run([*PREFIX, "true"], capture_output=True).returncode == 0


if __name__ == "__main__":
    with socket.socket() as any_socket:  # A new network's loopback starts out down.
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sh22x", b"lo", _UP))
    os.execvp(sys.argv[1], sys.argv[1:])
