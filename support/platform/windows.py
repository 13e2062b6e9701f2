"""Windows' versions of the POSIX calls that this package makes. Only Windows imports it."""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

assert sys.platform == "win32"

import msvcrt  # noqa: E402

_RETRY_SECONDS = 0.01
_position_lock = threading.Lock()


def pread(descriptor: int, count: int, offset: int) -> bytes:
    with _position_lock:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, count)


def preadv(descriptor: int, buffers: list[memoryview], offset: int) -> int:
    (buffer,) = buffers
    data = pread(descriptor, len(buffer), offset)
    buffer[: len(data)] = data
    return len(data)


def commit_limit() -> int:
    """Return the bytes of memory and page file together."""
    status = (ctypes.c_uint64 * 8)(64)  # This is a MEMORYSTATUSEX, which starts with its size.
    ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
    return int(status[3])


@contextmanager
def holding_lock(lock_file: Path) -> Iterator[None]:
    """Hold a lock for the block. No one can remove a file that is open, so its last user does."""
    descriptor = os.open(lock_file, os.O_RDWR | os.O_CREAT)
    try:
        while not _try_lock(descriptor):
            time.sleep(_RETRY_SECONDS)
        try:
            yield
        finally:
            with suppress(OSError):
                msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
    finally:
        os.close(descriptor)
        with suppress(OSError):
            lock_file.unlink()


def _try_lock(descriptor: int) -> bool:
    """Lock a file's first byte, and tell whether to go on: it is locked, or its file system has no locks."""
    try:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True


def remove_if_unlocked(lock_file: Path, guarded_file: Path) -> None:
    lock_file.unlink()  # This fails while its holder has it open.
    guarded_file.unlink(missing_ok=True)
