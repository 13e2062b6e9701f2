"""Compiled code and prepared weights on disk: private to the user, bounded and checksummed.

An entry is one file, named by its key, its size and its CRC. It is written under another name and never
changed, so nothing is locked, and a process that has mapped one keeps it through an eviction.
"""

import atexit
import hashlib
import mmap
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Thread

from ngraph.support.errors import NGraphError
from ngraph.support.files import replacing
from ngraph.support.settings import cache_bytes, cache_folder, default_threads

MAX_ENTRIES = 1024
"""Each write looks at them all."""
_CHUNK_BYTES, _HUGE_PAGE_BYTES = 2**18, 2**21
_MAX_READERS = 4

Key = Sequence[str]
Parts = Sequence[bytes | memoryview]


def fetch(key: Key, suffix: str) -> mmap.mmap | None:
    """A whole entry, mapped read-only."""
    folder = _private_folder()
    return next((content for _, content in _whole(folder, key, suffix)), None) if folder else None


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
    for path, _ in _whole(_private_folder() or _temporary_folder(), key, suffix):
        return path
    parts = [make()]
    return keep(key, suffix, parts) or _write(_temporary_folder(), key, suffix, parts)


def _prefix(key: Key) -> str:
    return hashlib.sha256(ascii(tuple(key)).encode()).hexdigest()[:32]


def _checksum(size: int, crcs: Sequence[int]) -> str:
    """Each huge page has a CRC of its own, so that threads can share the check."""
    return f"-{size}-{zlib.crc32(repr(list(crcs)).encode()):08x}"


def _checksum_of(descriptor: int) -> str:
    """It is read, since through a mapping every page would count as this process's memory."""
    size = os.fstat(descriptor).st_size
    crcs = [0] * -(-size // _HUGE_PAGE_BYTES)
    pages = iter(range(len(crcs)))

    def check() -> None:
        with suppress(OSError):  # The CRC stays wrong.
            for page in pages:
                start, end = page * _HUGE_PAGE_BYTES, min((page + 1) * _HUGE_PAGE_BYTES, size)
                for offset in range(start, end, _CHUNK_BYTES):
                    chunk = os.pread(descriptor, min(_CHUNK_BYTES, end - offset), offset)
                    crcs[page] = zlib.crc32(chunk, crcs[page])

    helpers = [Thread(target=check) for _ in range(min(len(crcs), default_threads(), _MAX_READERS) - 1)]
    for helper in helpers:
        helper.start()
    check()
    for helper in helpers:
        helper.join()
    return _checksum(size, crcs)


def _whole(folder: Path, key: Key, suffix: str) -> Iterator[tuple[Path, mmap.mmap]]:
    prefix, names = _prefix(key), []
    with suppress(OSError):
        names = [name for name in os.listdir(folder) if name.startswith(prefix) and name.endswith(suffix)]
    for name in names:
        # Another process may evict it. An empty file cannot be mapped.
        with suppress(OSError, ValueError), open(folder / name, "rb", buffering=0) as file:
            if name == prefix + _checksum_of(file.fileno()) + suffix:
                with suppress(OSError):
                    os.utime(file.fileno())
                yield folder / name, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _write(folder: Path, key: Key, suffix: str, parts: Parts) -> Path:
    crcs = [zlib.crc32(page) for page in _in_huge_pages(parts) if page]
    path = folder / (_prefix(key) + _checksum(sum(map(len, parts)), crcs) + suffix)
    with replacing(path, durable=False) as temporary, temporary.open("wb") as file:
        file.writelines(_in_huge_pages(parts))
    return path


def _in_huge_pages(parts: Parts) -> Iterator[memoryview]:
    """Linux can map as one huge page what came in one aligned write."""
    page, filled = memoryview(bytearray(min(_HUGE_PAGE_BYTES, sum(map(len, parts))))), 0
    for part in (memoryview(part) for part in parts):
        while count := min(len(part), len(page) - filled):
            page[filled : filled + count], part = part[:count], part[count:]
            if not (filled := (filled + count) % len(page)):
                yield page
    yield page[:filled]


def _private_folder() -> Path | None:
    """Code is loaded from it, so it is used only if nobody else can write there."""
    if cache_bytes():
        with suppress(OSError):
            (folder := cache_folder() / "code").mkdir(mode=0o700, parents=True, exist_ok=True)
            status = folder.stat()
            if status.st_uid == os.getuid() and not status.st_mode & 0o022:
                return folder
    return None


@cache
def _temporary_folder() -> Path:
    folder, owner = Path(tempfile.mkdtemp(prefix="ngraph-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # Not in a child that was forked.
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def _evict(folder: Path, spared: str) -> None:
    """Those that were used longest ago, among them whatever a killed writer left."""
    with suppress(OSError):
        entries = []
        for name in os.listdir(folder):
            with suppress(FileNotFoundError):  # Another process has renamed or removed it.
                entries.append(((status := os.stat(f"{folder}/{name}")).st_mtime, status.st_size, name))
        excess, surplus = sum(size for _, size, _ in entries) - cache_bytes(), len(entries) - MAX_ENTRIES
        for _, size, name in sorted(entries):
            if (excess > 0 or surplus > 0) and name != spared:
                (folder / name).unlink(missing_ok=True)
                excess, surplus = excess - size, surplus - 1
