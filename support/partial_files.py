"""The hidden files that a save writes before it renames them, and clearing up those that a killed save left.

`.ID.partial` holds the bytes, and its writer holds a lock on `.ID.partial.lock`. The system drops that lock
when the writer dies, so any process can tell a dead save from a slow one. The lock has a file of its own
because on a Windows share it would bar the writer's other descriptors.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from ngraph.support.hashing import digest_of_value
from ngraph.support.platform.filesystem import create_file
from ngraph.support.platform.lock_files import holding_lock, remove_if_unlocked

ABANDONED_SECONDS = 3600
"""The time since its last write after which a partial file that has no lock file counts as abandoned."""
_PARTIAL_OR_LOCK_NAME = re.compile(r"\.[0-9a-f]{32}\.partial(\.lock)?")


@contextmanager
def partial_file(folder: Path, is_private: bool) -> Iterator[Path]:
    """Create an empty hidden file, which is removed after the block unless it has been renamed."""
    _clear_abandoned(folder)
    partial = folder / f".{os.urandom(16).hex()}.partial"
    with holding_lock(_lock_file_of(partial)):
        try:
            create_file(partial, is_private)
            yield partial
        finally:
            partial.unlink(missing_ok=True)


def save_lock(path: Path) -> AbstractContextManager[None]:
    """Return the lock at which saves to one path take turns, across threads and processes.

    Its file is named like a partial file's lock, so that it too is cleared up after a kill.
    """
    return holding_lock(path.with_name(f".{digest_of_value(path.name)}.partial.lock"))


def _lock_file_of(partial: Path) -> Path:
    return partial.with_name(f"{partial.name}.lock")


def _clear_abandoned(folder: Path) -> None:
    """Remove the partial files and lock files whose writers have died."""
    try:
        names = os.listdir(folder)
    except OSError:  # A folder may allow writing but not listing.
        return
    partial_names = {name.removesuffix(".lock") for name in names if _PARTIAL_OR_LOCK_NAME.fullmatch(name)}
    for name in partial_names:
        with suppress(OSError):  # The writer is at work, or has just finished, or is another user.
            _remove_if_abandoned(folder / name)


def _remove_if_abandoned(partial: Path) -> None:
    try:
        remove_if_unlocked(_lock_file_of(partial), partial)
    except FileNotFoundError:
        if time.time() - partial.lstat().st_mtime > ABANDONED_SECONDS:
            partial.unlink()
