"""Compiled code and prepared weights on disk: private to the user, bounded and checksummed.

An entry is one read-only file, named by its key, its size and its checksum. It is written under another name
and never changed, so readers take no lock, and a process that has mapped one keeps it through an eviction.
Its modification time says when it was written, and its access time when it was last used.
"""

import atexit
import mmap
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from ngraph.support.errors import NGraphError
from ngraph.support.files import replacing
from ngraph.support.hashing import BLOCK_BYTES, blocks, digest_of, digest_of_value, digests_in_file
from ngraph.support.settings import cache_bytes, cache_folder

MAX_ENTRIES = 1024
"""Each write looks at them all."""
_OURS = re.compile(r"[0-9a-f]{32}-\d+-[0-9a-f]{8,32}\.\w+")
"""No other file is ever removed: NGRAPH_CACHE_DIR may name a home that has a folder of the user's code."""

Key = Sequence[str]
Parts = Sequence[bytes | memoryview]


class Entry(mmap.mmap):
    """Mapped read-only."""

    path: Path
    checked: os.stat_result

    def is_whole(self) -> bool:
        """Whether it still is. Another program may have written over it, or cut off pages that are mapped."""
        try:
            now = os.stat(self.path)
            if now.st_ino == self.checked.st_ino and _version(now) != _version(self.checked):
                with open(self.path, "rb", buffering=0) as file:
                    if _checksum_of(file.fileno()) not in self.path.name:
                        return False
                self.checked = now
        except OSError:  # It was evicted, after which nothing can change it.
            pass
        return self.size() == len(self)


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def fetch(key: Key, suffix: str) -> Entry | None:
    """The whole one that was kept last."""
    folder = _private_folder()
    return _whole(folder, key, suffix) if folder else None


def keep(key: Key, suffix: str, parts: Parts) -> Path | None:
    """Make an entry of some bytes in a row, if there is a place and room for it."""
    if sum(map(len, parts)) > cache_bytes() or not (folder := _private_folder()):
        return None
    try:
        path = _write(folder, key, suffix, parts)
    except NGraphError:
        return None
    _evict(folder, spared=path.name)
    return path


def cached(key: Key, suffix: str, make: Callable[[], bytes]) -> Path:
    """A file of what `make` gives, which is called unless a whole one was kept under this key.

    Where the cache cannot be written, the file lasts as long as the process.
    """
    if entry := _whole(_private_folder() or _temporary_folder(), key, suffix):
        return entry.path
    parts = [make()]
    return keep(key, suffix, parts) or _write(_temporary_folder(), key, suffix, parts)


def _prefix(key: Key) -> str:
    return digest_of_value(tuple(key))


def _checksum(size: int, digests: list[str]) -> str:
    """Join the digests of an entry's blocks into the part of its name that checks it."""
    return f"-{size}-{digest_of_value(digests)}"


def _checksum_of(descriptor: int) -> str:
    size = os.fstat(descriptor).st_size
    return _checksum(size, digests_in_file(descriptor, blocks(size)))


def _whole(folder: Path, key: Key, suffix: str) -> Entry | None:
    prefix = _prefix(key)
    found = _listed(folder, lambda name: name.startswith(prefix) and name.endswith(suffix))
    for name in sorted(found, key=lambda name: -found[name].st_mtime_ns):
        # Another process may evict it. An empty file cannot be mapped.
        with suppress(OSError, ValueError), open(folder / name, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            if _is_private(status) and name == prefix + _checksum_of(file.fileno()) + suffix:
                with suppress(OSError):
                    os.utime(file.fileno(), ns=(time.time_ns(), status.st_mtime_ns))
                entry = Entry(file.fileno(), status.st_size, access=mmap.ACCESS_READ)
                entry.path, entry.checked = folder / name, status
                return entry
    return None


def _listed(folder: Path, is_wanted: Callable[[str], object]) -> dict[str, os.stat_result]:
    found = {}
    with suppress(OSError):
        for name in filter(is_wanted, os.listdir(folder)):
            with suppress(FileNotFoundError):  # Another process has renamed or removed it.
                found[name] = os.stat(f"{folder}/{name}")
    return found


def _write(folder: Path, key: Key, suffix: str, parts: Parts) -> Path:
    digests = [digest_of([page]) for page in _in_huge_pages(parts) if page]
    path = folder / (_prefix(key) + _checksum(sum(map(len, parts)), digests) + suffix)
    with replacing(path, is_cache=True) as temporary, temporary.open("wb") as file:
        os.fchmod(file.fileno(), 0o400)
        file.writelines(_in_huge_pages(parts))
    return path


def _in_huge_pages(parts: Parts) -> Iterator[memoryview]:
    """Linux can map as one huge page what came in one aligned write."""
    page, filled = memoryview(bytearray(min(BLOCK_BYTES, sum(map(len, parts))))), 0
    for part in (memoryview(part) for part in parts):
        while count := min(len(part), len(page) - filled):
            page[filled : filled + count], part = part[:count], part[count:]
            if not (filled := (filled + count) % len(page)):
                yield page
    yield page[:filled]


def _private_folder() -> Path | None:
    """Where there is no home, `~` stays as it is."""
    if cache_bytes() and not str(root := cache_folder()).startswith("~"):
        with suppress(OSError):
            (folder := root.absolute() / "code").mkdir(mode=0o700, parents=True, exist_ok=True)
            if _is_private(folder.stat()):
                return folder
    return None


def _is_private(status: os.stat_result) -> bool:
    """Code is loaded from the cache, so nobody else may be able to write it."""
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


@cache
def _temporary_folder() -> Path:
    folder, owner = Path(tempfile.mkdtemp(prefix="ngraph-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # Not in a child that was forked.
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def _evict(folder: Path, spared: str) -> None:
    """Remove the entries that were used longest ago, until the rest fit."""
    found = _listed(folder, _OURS.fullmatch)
    excess = sum(status.st_size for status in found.values()) - cache_bytes()
    surplus = len(found) - MAX_ENTRIES
    for name in sorted(found, key=lambda name: found[name].st_atime_ns):
        if (excess > 0 or surplus > 0) and name != spared:
            with suppress(OSError):
                (folder / name).unlink(missing_ok=True)
                excess, surplus = excess - found[name].st_size, surplus - 1
