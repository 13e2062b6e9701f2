"""File operations that differ between operating systems: permissions, syncing, pipes and file times."""

import os
import re
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":
    from ngraph.support.platform.windows import pread, preadv
else:
    from os import pread, preadv

_IS_WINDOWS = sys.platform == "win32"
_DESCRIPTOR_PATH = re.compile(r"/dev/(stdout$|stderr$|fd/)|/proc/self/fd/")
"""A path that names an open descriptor. It may lead to a regular file, which a shell still holds open."""


def user_cache_folder() -> Path:
    """Return the folder for the user's caches. It starts with `~` if the user has no home."""
    chosen = os.environ.get("LOCALAPPDATA" if _IS_WINDOWS else "XDG_CACHE_HOME", "")
    return Path(chosen if os.path.isabs(chosen) else os.path.expanduser("~/.cache"))


# Permissions.


def create_file(path: Path, is_private: bool) -> None:
    """Create an empty file, which either only its owner can open or has the usual permissions."""
    path.touch(0o600 if is_private else 0o666)


def create_private_folder(path: Path) -> None:
    """Create a folder that only its owner can open, with any missing parents, unless it exists."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)


def make_read_only(path: Path) -> None:
    """Let only the owner read a file, and nobody write it. Windows could then not delete it, so it stays."""
    if not _IS_WINDOWS:
        path.chmod(0o400)


def copy_permissions(source: Path, destination: Path) -> None:
    """Give `destination` the permissions of `source`, if that exists and the file system has any."""
    with suppress(OSError):
        destination.chmod(source.stat().st_mode & 0o777)


def is_writable_only_by_us(status: os.stat_result) -> bool:
    """Tell whether a file or a folder belongs to this user, and no other user may write it."""
    if sys.platform == "win32":
        return True  # A status says nothing of access lists. `create_private_folder` sets a private one.
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


# Surviving a power cut.


def sync_file(path: Path) -> None:
    """Wait until a file's bytes are on disk."""
    descriptor = os.open(path, os.O_RDWR if _IS_WINDOWS else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(path: Path) -> None:
    """Wait until the renames in a folder are on disk, if its file system can do that."""
    with suppress(OSError):
        sync_file(path)


# Reading, and what is not a regular file.


def is_stream(path: Path) -> bool:
    """Tell whether a path is a pipe, a device or an open descriptor, which a rename must not replace."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return False
    return not stat.S_ISREG(mode) or bool(_DESCRIPTOR_PATH.match(os.path.abspath(path)))


def read_file_or_pipe(path: Path) -> bytes:
    """Read a path to its end. A pipe that has no writer gives no bytes, where a plain `open` would hang."""
    if sys.platform == "win32":
        return path.read_bytes()
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        os.set_blocking(file.fileno(), True)
        return file.read()


def read_at(descriptor: int, offset: int, count: int) -> bytes:
    """Read from an open file at an offset, so that threads can share the descriptor."""
    return pread(descriptor, count, offset)


def read_into(descriptor: int, offset: int, buffer: memoryview) -> int:
    """Fill a buffer as `read_at` would, and return the number of bytes that there were."""
    return preadv(descriptor, [buffer], offset)


# Times.


def last_change_ns(path: str) -> int:
    """Return when a file last changed. Unlike its modification time, an installer cannot set this back."""
    status = os.stat(path)
    # On Windows, `st_ctime` is when the file was made.
    return max(status.st_ctime_ns, status.st_mtime_ns) if _IS_WINDOWS else status.st_ctime_ns


def mark_accessed(path: Path, status: os.stat_result) -> None:
    """Set a file's access time to now, if it can be set, and keep the modification time in `status`."""
    with suppress(OSError):
        os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))
