"""The locks of `lock_files`, by `flock`.

The system releases a lock when its holder dies, but leaves the file. Only the holder of a lock ever removes
its file, so whoever gets a lock must check that the file is still there.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def holding_lock(lock_file: Path) -> Iterator[None]:
    """Create a lock file, wait for its lock, and hold that for the block.

    On a file system without locks the block runs at once. `remove_if_unlocked` removes nothing there.
    """
    while True:
        with _opened(lock_file, os.O_CREAT) as descriptor:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if not _is_still_at(descriptor, lock_file):  # The last holder removed it while we waited.
                continue
            try:
                yield
            finally:
                with suppress(OSError):
                    lock_file.unlink()
            return


def remove_if_unlocked(lock_file: Path, guarded_file: Path) -> None:
    """Remove a lock file whose holder has died, together with the file that it guards.

    Raises FileNotFoundError if there is no lock file, and another OSError if its lock cannot be had.
    """
    with _opened(lock_file) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _is_still_at(descriptor, lock_file):
            guarded_file.unlink(missing_ok=True)
            lock_file.unlink()


@contextmanager
def _opened(lock_file: Path, flags: int = 0) -> Iterator[int]:
    """Open a lock file for the block, and release any lock on it afterwards."""
    descriptor = os.open(lock_file, os.O_RDWR | os.O_NOFOLLOW | flags, 0o666)
    try:
        yield descriptor
    finally:
        # Closing alone would leave the lock with any child that was forked meanwhile.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _is_still_at(descriptor: int, path: Path) -> bool:
    """Tell whether a path still names the file that a descriptor has open."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.lstat())
    except FileNotFoundError:
        return False
