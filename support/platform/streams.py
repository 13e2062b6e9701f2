"""Redirecting the process's standard streams, at the level of file descriptors."""

import io
import os
import sys
from contextlib import suppress


def discard_stdout() -> None:
    """Send all further standard output to the null device, including what is still in Python's buffer."""
    with suppress(io.UnsupportedOperation):  # A stream in memory has no descriptor.
        descriptor = sys.stdout.fileno()
        null_device = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null_device, descriptor)
        os.close(null_device)
