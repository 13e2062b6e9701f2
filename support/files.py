"""Reading files, and writing them so that a failure leaves the old one whole."""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.partial_files import exclusively, partial_file
from ngraph.support.platform.forks import forks_deferred
from ngraph.support.platform.interrupts import interrupts_deferred

UNFINISHED = b"ngraph has not finished saving this file and those that belong with it\n"
"""Stands in a file's place while its companions are replaced. It is neither IR, nor C, nor JavaScript."""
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
    with _writing(path), _staged(path, is_cache) as staged:
        yield staged.temporary
        if not is_cache:
            _sync(staged.temporary)
        staged.commit()


def write_together(main: Path, content: bytes, companions: Mapping[Path, bytes | None]) -> None:
    """Write a file and the companions that are used through it. One whose content is None is removed.

    No file is replaced until all are on disk. Several renames are not atomic, so while they last the main
    file holds `UNFINISHED`: a kill leaves the old files, the new ones, or a main file that nothing accepts.
    """
    with ExitStack() as stack:

        def stage(path: Path, data: bytes | None) -> Callable[[], None]:
            """Write the bytes to disk, and give the function that puts them in place."""
            if data is None:
                return _writing(path)(partial(path.unlink, missing_ok=True))
            stack.enter_context(_writing(path))
            staged = stack.enter_context(_staged(path))
            staged.temporary.write_bytes(data)
            _sync(staged.temporary)
            return _writing(path)(staged.commit)

        commit_main = stage(main, content)
        commits = [stage(path, data) for path, data in companions.items()]
        stack.enter_context(_writing(main))
        if not _is_stream(main):
            # Two saves that took turns at the renames would leave a mixture too.
            stack.enter_context(forks_deferred())
            stack.enter_context(exclusively(Path(os.path.realpath(main))))
            stack.enter_context(interrupts_deferred())
            old = main.read_bytes() if commits and main.exists() else content
            if old != content:
                restore_main = stage(main, old)
                stage(main, UNFINISHED)()
                commit_first = commits.pop(0)
                try:
                    commit_first()
                except NGraphError:
                    restore_main()
                    raise
        for commit in (*commits, commit_main):
            commit()


class _Staged(NamedTuple):
    """A temporary file, and the function that makes its bytes those of the final path."""

    temporary: Path
    commit: Callable[[], None]


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NGraphError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def _staged(path: Path, is_cache: bool = False) -> Iterator[_Staged]:
    if not is_cache and _is_stream(path):
        import tempfile  # A start from the cache does not need it.

        with tempfile.TemporaryDirectory() as folder:
            temporary = Path(folder, "whole")
            yield _Staged(temporary, partial(_append, temporary, path))
        return
    mode = None if is_cache else _mode(path)
    final = Path(os.path.realpath(path))
    with partial_file(final.parent, 0o666 if mode is None else 0o600) as temporary:
        yield _Staged(temporary, partial(_rename, temporary, final, mode, is_durable=not is_cache))


def _is_stream(path: Path) -> bool:
    mode = _mode(path)
    if mode is None:
        return False
    return not stat.S_ISREG(mode) or bool(_DESCRIPTOR.match(os.path.abspath(path)))


def _mode(path: Path) -> int | None:
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):  # Said now, before another file that belongs with this one is replaced.
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    return mode


def _rename(temporary: Path, final: Path, mode: int | None, is_durable: bool) -> None:
    if mode is not None:
        with suppress(OSError):  # Not every file system has permissions.
            temporary.chmod(mode & 0o777)
    os.replace(temporary, final)
    if is_durable:
        with suppress(OSError):  # Nor can every one do this for a folder.
            _sync(final.parent)


def _append(temporary: Path, path: Path) -> None:
    import shutil  # A start from the cache does not need it.

    with temporary.open("rb") as written, path.open("ab") as stream:
        shutil.copyfileobj(written, stream)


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
    """Refuse what a failed download or save leaves in place of a file, given the file's first bytes."""
    if not data:
        raise NGraphError(f"{source} is empty")
    if data.startswith(UNFINISHED):
        raise NGraphError(
            f"{source} is from a save that was interrupted or is still running; "
            "wait for it to end, or save the model again"
        )
    if data.startswith(b"version https://git-lfs"):
        raise NGraphError(
            f"{source} is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"
        )
    if _WEB_PAGE.match(data):
        raise NGraphError(
            f"{source} is an HTML page, not the file itself; download it again from its direct link"
        )
