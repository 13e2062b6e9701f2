"""The hidden files that a save writes first, and clearing up those that a killed save left.

`.ID.partial` holds the bytes, and its writer holds a lock on `.ID.partial.lock`. The system drops that lock
when the writer dies, so any process can tell a dead save from a slow one. The lock has a file of its own
because on a Windows share it would bar the writer's other descriptors.
"""

import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ngraph.support.hashing import digest_of_value

ABANDONED_SECONDS = 3600
"""A partial file that has no lock file is taken for abandoned once it has not been written for so long."""
_NAME = re.compile(r"(\.[0-9a-f]{32}\.partial)(\.lock)?")


@contextmanager
def partial_file(folder: Path, mode: int) -> Iterator[Path]:
    """Make an empty hidden file, which is removed after the block unless it has been renamed."""
    clear_abandoned(folder)
    partial = folder / f".{os.urandom(16).hex()}.partial"
    with _locked(_lock_of(partial)):
        try:
            partial.touch(mode)
            yield partial
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def exclusively(path: Path) -> Iterator[None]:
    """Wait for any other thread or process that is in such a block for the same path."""
    with _locked(path.with_name(f".{digest_of_value(path.name)}.partial.lock")):
        yield


def clear_abandoned(folder: Path) -> None:
    """Remove the partial files whose writers have died."""
    try:
        names = {found[1] for name in os.listdir(folder) if (found := _NAME.fullmatch(name))}
    except OSError:  # A folder may allow writing but not listing.
        return
    for name in names:
        with suppress(OSError):  # Its writer is at work, or has just finished, or is another user.
            _remove_if_abandoned(folder / name)


def _remove_if_abandoned(partial: Path) -> None:
    lock = _lock_of(partial)
    try:
        descriptor = os.open(lock, os.O_RDWR | os.O_NOFOLLOW)
    except FileNotFoundError:
        if time.time() - partial.lstat().st_mtime > ABANDONED_SECONDS:
            partial.unlink()
        return
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _is_at(descriptor, lock):
            partial.unlink(missing_ok=True)
            lock.unlink()
    finally:
        _release(descriptor)


def _lock_of(partial: Path) -> Path:
    return partial.with_name(f"{partial.name}.lock")


@contextmanager
def _locked(lock: Path) -> Iterator[None]:
    """Make a lock file and hold it for the block. Only the holder of a lock ever removes its file."""
    while True:
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            with suppress(
                OSError
            ):  # Where a file system has no locks, nobody can take one to clear up either.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if _is_at(descriptor, lock):  # Otherwise it was removed while we waited.
                try:
                    yield
                finally:
                    with suppress(OSError):
                        lock.unlink()
                return
        finally:
            _release(descriptor)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.lstat())
    except FileNotFoundError:
        return False


def _release(descriptor: int) -> None:
    """Unlock and close. Closing alone would leave the lock with any child that was forked meanwhile."""
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)
