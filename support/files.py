"""Reading files, and writing them so that a failure leaves the old one whole."""

import errno
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ngraph.support.errors import ArgumentError, NGraphError

_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head)[\s>]", re.IGNORECASE)
_DESCRIPTOR = re.compile(r"/dev/(stdout$|stderr$|fd/)|/proc/self/fd/")
"""It may lead to a regular file, which a shell has opened and still holds."""


def checked_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected a path, not a {type(path).__name__}")
    if "\0" in (name := os.fsdecode(path)):
        raise ArgumentError(f"no file can be called {name!r}")
    return Path(name)


def absolute(path: Path) -> Path:
    try:
        return path.absolute()
    except OSError:
        raise NGraphError(f"cannot find {path}: the working directory is gone; give the whole path") from None


@contextmanager
def replacing(path: Path, is_cache: bool = False) -> Iterator[Path]:
    """Give a temporary path to write, which takes the place of `path` if the block succeeds.

    A file keeps its permissions, and a pipe or a device is written to instead. The cache's own files get
    none of that care, and a power cut may leave their names on bytes that never arrived.
    """
    try:
        mode = None if is_cache else _mode(path)
        is_stream = mode is not None and (not stat.S_ISREG(mode) or _DESCRIPTOR.match(os.path.abspath(path)))
        with _appending(path) if is_stream else _renaming(path, mode, not is_cache) as temporary:
            yield temporary
    except OSError as error:
        raise NGraphError(f"cannot write {path}: {error.strerror or error}") from None


def _mode(path: Path) -> int | None:
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):  # Said now, before another file that belongs with this one is replaced.
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    return mode


@contextmanager
def _renaming(path: Path, mode: int | None, is_durable: bool) -> Iterator[Path]:
    final = Path(os.path.realpath(path))
    temporary = final.with_name(f".{os.urandom(16).hex()}.partial")
    temporary.touch(0o666 if mode is None else 0o600)
    try:
        yield temporary
        if is_durable:
            _sync(temporary)
        if mode is not None:
            with suppress(OSError):  # Not every file system has permissions.
                temporary.chmod(mode & 0o777)
        os.replace(temporary, final)
        if is_durable:
            with suppress(OSError):  # Nor can every one do this for a folder.
                _sync(final.parent)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _appending(path: Path) -> Iterator[Path]:
    import shutil  # A start from the cache needs neither.
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        yield (temporary := Path(folder, "whole"))
        with temporary.open("rb") as written, path.open("ab") as stream:
            shutil.copyfileobj(written, stream)


def write_together(files: Mapping[Path, bytes]) -> None:
    """None is replaced until all are written."""
    with ExitStack() as stack:
        for path, content in files.items():
            stack.enter_context(replacing(path)).write_bytes(content)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(checked_path(path)) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def looking_in(path: Path) -> Iterator[None]:
    """Even asking whether a file is there fails in a folder that may not be read."""
    try:
        yield
    except OSError as error:
        raise NGraphError(f"cannot read {error.filename or path}: {error.strerror or error}") from None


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
