"""Compiled code on disk: private to the user, bounded, checksummed, and named by its content."""

import atexit
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from ngraph.support.errors import NGraphError
from ngraph.support.files import replacing
from ngraph.support.settings import cache_folder

MAX_BYTES = 2**29


def cached(key: Sequence[str], suffix: str, make: Callable[[], bytes]) -> Path:
    """A file of what `make` gives, which is called unless a whole one was kept under this key.

    Where the cache cannot be written, the file lasts as long as the process.
    """
    name, folder = _digest(repr(tuple(key)).encode()), _private(cache_folder() / "code")
    for path in sorted(folder.glob(f"{name}-*{suffix}")):
        with suppress(OSError):  # Another process may evict it.
            if path.name == f"{name}-{_digest(path.read_bytes())}{suffix}":
                os.utime(path)
                return path
    content = make()
    try:
        path = _write(folder / f"{name}-{_digest(content)}{suffix}", content)
    except NGraphError:
        return _write(_temporary_folder() / f"{name}-{_digest(content)}{suffix}", content)
    _evict(folder, keep=path)
    return path


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _private(folder: Path) -> Path:
    """Code is loaded from it, so it is used only if nobody else can write there."""
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o022:
            return folder
    return _temporary_folder()


@cache
def _temporary_folder() -> Path:
    folder, owner = Path(tempfile.mkdtemp(prefix="ngraph-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # Not in a child that was forked.
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def _write(path: Path, content: bytes) -> Path:
    with replacing(path) as temporary:
        temporary.write_bytes(content)
    return path


def _evict(folder: Path, keep: Path) -> None:
    """Those that were used longest ago."""
    with suppress(OSError):
        entries = []
        for path in folder.iterdir():
            with suppress(FileNotFoundError):  # Another process has renamed or removed it.
                entries.append(((status := path.stat()).st_mtime, status.st_size, path))
        excess = sum(size for _, size, _ in entries) - MAX_BYTES
        for _, size, path in sorted(entries):
            if excess > 0 and path != keep:
                path.unlink(missing_ok=True)
                excess -= size
