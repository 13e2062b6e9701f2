"""The disk cache's store of compiled code and prepared weights: private to the user, bounded and checksummed.

An entry is one read-only file, named `KEY-SIZE-CHECKSUM.SUFFIX`. It is written under another name and never
changed, so readers take no lock, and a process that has mapped one keeps it through an eviction. Its
modification time says when it was written, and its access time when it was last used.
"""

import atexit
import mmap
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import cast

from ngraph.support.errors import NGraphError
from ngraph.support.files import reporting_write_errors
from ngraph.support.hashing import BLOCK_BYTES, block_spans, digest_of, digest_of_value, digests_in_file
from ngraph.support.partial_files import partial_file
from ngraph.support.platform import filesystem
from ngraph.support.settings import cache_bytes, cache_folder

MAX_ENTRIES = 1024
"""The most entries that are kept. Their number is limited because each write lists them all."""
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}-\d+-[0-9a-f]{8,32}\.\w+")
"""The only names that are ever evicted. NGRAPH_CACHE_DIR may lead to a folder of the user's own code."""

Key = Sequence[str]
"""Everything that decides an entry's content."""
Parts = Sequence[bytes | memoryview]
"""An entry's content, in pieces that are to be concatenated."""

_writers: list[threading.Thread] = []
_folder_of_thread = threading.local()


class Entry(mmap.mmap):
    """An entry's content, mapped read-only."""

    path: Path
    verified_status: os.stat_result
    """The file's status when its checksum was last found right."""

    def is_intact(self) -> bool:
        """Tell whether the mapping is still safe to read. Another program may overwrite or cut the file."""
        with suppress(OSError):  # The entry was evicted, after which nothing can change it.
            old = self.verified_status
            new = os.stat(self.path)
            was_modified = new.st_size != old.st_size or new.st_mtime_ns != old.st_mtime_ns
            # Another inode means that the file was replaced, which leaves the mapped one as it was.
            if new.st_ino == old.st_ino and was_modified:
                with open(self.path, "rb", buffering=0) as file:
                    if _file_checksum(file.fileno()) not in self.path.name:
                        return False
                self.verified_status = new
        # A mapping keeps its length, and reading it beyond the end of a file that was cut kills the process.
        file_size = self.size()
        return file_size == len(self)


def fetch_entry(key: Key, suffix: str) -> Entry | None:
    """Return the newest undamaged entry for a key, or None if there is none."""
    folder = _private_folder()
    return _find(folder, key, suffix) if folder else None


def store_entry(key: Key, suffix: str, parts: Parts) -> Path | None:
    """Store an entry and return its path, or None if the cache is unusable or too small for it."""
    if sum(map(len, parts)) > cache_bytes():
        return None
    folder = _private_folder()
    if folder is None:
        return None
    try:
        path = _write(folder, key, suffix, parts)
    except NGraphError:
        return None
    _evict(folder, spared=path.name)
    return path


def store_in_background(store: Callable[[], object]) -> None:
    """Call a function that stores entries on another thread, which the process waits for before it exits."""
    folder = _private_folder()

    def write() -> None:
        _folder_of_thread.path = folder  # The settings may change meanwhile.
        store()

    writer = threading.Thread(target=write, name="ngraph-cache", daemon=False)
    try:
        writer.start()
    except RuntimeError:  # No more threads can be started.
        store()
        return
    _writers[:] = [other for other in _writers if other.is_alive()] + [writer]


def wait_for_stores() -> None:
    """Wait until the entries that are being stored in the background are whole."""
    for writer in list(_writers):
        writer.join()


def cached_file(key: Key, suffix: str, make: Callable[[], bytes]) -> Path:
    """Return the path of the entry for a key, calling `make` for its content if there is none yet.

    Where the cache cannot be written, the file lasts as long as the process.
    """
    if entry := _find(_private_folder() or _temporary_folder(), key, suffix):
        return entry.path
    parts = [make()]
    return store_entry(key, suffix, parts) or _write(_temporary_folder(), key, suffix, parts)


def _key_digest(key: Key) -> str:
    return digest_of_value(tuple(key))


def _checksum(size: int, block_digests: list[str]) -> str:
    """Return the `-SIZE-CHECKSUM` part of an entry's name."""
    return f"-{size}-{digest_of_value(block_digests)}"


def _file_checksum(descriptor: int) -> str:
    size = os.fstat(descriptor).st_size
    return _checksum(size, digests_in_file(descriptor, block_spans(size)))


def _find(folder: Path, key: Key, suffix: str) -> Entry | None:
    """Map the newest file for a key whose content matches its name, or return None if there is none."""
    prefix = _key_digest(key)
    candidates = _statuses(folder, lambda name: name.startswith(prefix) and name.endswith(suffix))
    for name in sorted(candidates, key=lambda name: candidates[name].st_mtime_ns, reverse=True):
        filesystem.mark_accessed(folder / name, candidates[name])
        # Another process may evict the file, and an empty file cannot be mapped.
        with suppress(OSError, ValueError), open(folder / name, "rb", buffering=0) as file:
            descriptor = file.fileno()
            status = os.fstat(descriptor)
            if not filesystem.is_writable_only_by_us(status):
                continue
            if name != prefix + _file_checksum(descriptor) + suffix:
                continue
            entry = Entry(descriptor, status.st_size, access=mmap.ACCESS_READ)
            entry.path = folder / name
            entry.verified_status = status
            return entry
    return None


def _statuses(folder: Path, is_wanted: Callable[[str], object]) -> dict[str, os.stat_result]:
    """Return the status of each wanted file in a folder, by name."""
    statuses = {}
    with suppress(OSError):
        for name in filter(is_wanted, os.listdir(folder)):
            with suppress(FileNotFoundError):  # Another process has renamed or removed the file.
                statuses[name] = os.stat(os.path.join(folder, name))
    return statuses


def _write(folder: Path, key: Key, suffix: str, parts: Parts) -> Path:
    """Write an entry and return its path. It is not synced: after a power cut its checksum shows damage."""
    digests = []
    with reporting_write_errors(folder), partial_file(folder, is_private=True) as temporary:
        with temporary.open("wb") as file:
            for block in _in_blocks(parts):
                digests.append(digest_of([block]))
                file.write(block)
        filesystem.make_read_only(temporary)
        size = sum(map(len, parts))
        path = folder / (_key_digest(key) + _checksum(size, digests) + suffix)
        os.replace(temporary, path)
    return path


def _in_blocks(parts: Parts) -> Iterator[memoryview]:
    """Regroup some bytes into the blocks that are hashed.

    Writing a block at a time also lets the system map each as one huge page.
    """
    block = bytearray()
    for part in parts:
        rest = memoryview(part)
        while rest:
            if not block and len(rest) >= BLOCK_BYTES:  # A whole block needs no copy.
                yield rest[:BLOCK_BYTES]
                rest = rest[BLOCK_BYTES:]
                continue
            room = BLOCK_BYTES - len(block)
            block += rest[:room]
            rest = rest[room:]
            if len(block) == BLOCK_BYTES:
                yield memoryview(block)
                block = bytearray()
    if block:
        yield memoryview(block)


def _private_folder() -> Path | None:
    """Return the entries' folder, or None if the cache is off or has no safe place.

    Code is loaded from the folder, so no other user may be able to write it.
    """
    if hasattr(_folder_of_thread, "path"):
        return cast(Path | None, _folder_of_thread.path)
    if not cache_bytes():
        return None
    root = cache_folder()
    if str(root).startswith("~"):  # The user has no home to expand it to.
        return None
    try:
        folder = root.absolute() / "code"
        filesystem.create_private_folder(folder)
        return folder if filesystem.is_writable_only_by_us(folder.stat()) else None
    except OSError:
        return None


@cache
def _temporary_folder() -> Path:
    """Return a folder that is removed when this process exits."""
    folder = Path(tempfile.mkdtemp(prefix="ngraph-"))
    owner = os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # A forked child must leave it to its parent.
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def _evict(folder: Path, spared: str) -> None:
    """Remove the least recently used entries, other than the one named `spared`, until the rest fit."""
    entries = _statuses(folder, _ENTRY_NAME.fullmatch)
    excess_bytes = sum(status.st_size for status in entries.values()) - cache_bytes()
    excess_entries = len(entries) - MAX_ENTRIES
    for name in sorted(entries, key=lambda name: entries[name].st_atime_ns):
        if excess_bytes <= 0 and excess_entries <= 0:
            break
        if name == spared:
            continue
        with suppress(OSError):
            (folder / name).unlink(missing_ok=True)
            excess_bytes -= entries[name].st_size
            excess_entries -= 1
