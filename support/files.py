"""Reading files, and writing them so that a failure leaves the old one whole."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ngraph.support.errors import ArgumentError, NGraphError

_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head)[\s>]", re.IGNORECASE)


def checked_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected a path, not a {type(path).__name__}")
    if "\0" in (name := os.fsdecode(path)):
        raise ArgumentError(f"no file can be called {name!r}")
    return Path(name)


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Give a temporary path to write, which takes the place of `path` if the block succeeds.

    Unless it is `durable`, a power cut may leave the new name on bytes that never arrived.
    """
    final = path.resolve()
    temporary = final.with_name(f".{os.urandom(16).hex()}.partial")
    try:
        temporary.touch()
        try:
            yield temporary
            if durable:
                _sync(temporary)
            os.replace(temporary, final)
            if durable:
                with suppress(OSError):  # Not every file system can do this for a folder.
                    _sync(final.parent)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise NGraphError(f"cannot write {path}: {error.strerror or error}") from None


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(checked_path(path)) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_bytes(path: Path) -> bytes:
    try:
        # Opening a pipe would wait for ever if nothing writes to it.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            os.set_blocking(file.fileno(), True)
            data = file.read()
        if not data and path.is_fifo():
            raise NGraphError(f"cannot read {path}: it is a pipe, and nothing is written to it")
        return data
    except OSError as error:
        is_dangling = isinstance(error, FileNotFoundError) and os.path.islink(path)
        cause = f"it is a link to {path.readlink()}, which is missing" if is_dangling else error.strerror
        raise NGraphError(f"cannot read {path}: {cause or error}") from None
    except ValueError as error:  # No file can have this name.
        raise NGraphError(f"cannot read {str(path)!r}: {error}") from None


def refuse_stand_in(data: bytes, source: str) -> None:
    """Refuse what a failed download leaves in place of a file, given the file's first bytes."""
    if not data:
        raise NGraphError(f"{source} is empty")
    if data.startswith(b"version https://git-lfs"):
        raise NGraphError(
            f"{source} is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"
        )
    if _WEB_PAGE.match(data):
        raise NGraphError(
            f"{source} is an HTML page, not the file itself; download it again from its direct link"
        )
