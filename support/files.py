"""Reads and writes the user's files. Failures become `NGraphError`s, and leave the old file whole.

A file is written in two steps. Its bytes are *staged* in a temporary file, and then *committed* by a rename.
"""

import errno
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.partial_files import partial_file, save_lock
from ngraph.support.platform import filesystem
from ngraph.support.platform.forks import forks_deferred
from ngraph.support.platform.interrupts import interrupts_deferred

UNFINISHED = b"ngraph has not finished saving this file and those that belong with it\n"
"""The content of a file while its companions are replaced. It is not valid IR, C or JavaScript."""
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head)[\s>]", re.IGNORECASE)

_Commit = Callable[[], None]
"""A function that puts a staged file in its final place."""


def checked_path(path: object) -> Path:
    """Convert a user's argument to a path, or raise ArgumentError."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected a path, not a {type(path).__name__}")
    name = os.fsdecode(path)
    if "\0" in name:
        raise ArgumentError(f"no file can be called {name!r}")
    return Path(name)


def absolute(path: Path) -> Path:
    """Return `path.absolute()`, or raise NGraphError if the working directory has been removed."""
    with reporting_read_errors(path):
        return path.absolute()


# Reading.


@contextmanager
def reporting_read_errors(path: Path) -> Iterator[None]:
    """Report any OSError in the block as a failure to read `path`. Even `exists` can raise one."""
    try:
        yield
    except OSError as error:
        raise NGraphError(f"cannot read {error.filename or path}: {error.strerror or error}") from None


def read_bytes(path: Path) -> bytes:
    """Return the whole content of a file or a pipe."""
    try:
        with reporting_read_errors(path):
            data = filesystem.read_file_or_pipe(path)
    except ValueError as error:  # The name has a null byte, or cannot be encoded.
        raise NGraphError(f"cannot read {str(path)!r}: {error}") from None
    if not data and path.is_fifo():
        raise NGraphError(f"cannot read {path}: it is a pipe, and nothing is written to it")
    return data


def refuse_placeholder_file(data: bytes, source: str) -> None:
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


# Writing.


@contextmanager
def reporting_write_errors(path: Path) -> Iterator[None]:
    """Report any OSError in the block as a failure to write `path`."""
    try:
        yield
    except OSError as error:
        raise NGraphError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which takes the place of `path` if the block succeeds.

    An existing file keeps its permissions. A pipe or a device is written to, and not replaced.
    """
    with _staging(path) as (temporary, commit):
        yield temporary
        filesystem.sync_file(temporary)
        commit()


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Replace a file's content with some text, in UTF-8."""
    with replacing(checked_path(path)) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def write_together(main: Path, content: bytes, companions: Mapping[Path, bytes | None]) -> None:
    """Write a file and the companions that are used through it. A companion whose content is None is removed.

    No file is replaced until all are on disk. Several renames are not atomic, so while they last the main
    file holds `UNFINISHED`: a kill leaves the old files, the new ones, or a main file that nothing accepts.
    """
    with ExitStack() as stack:
        commit_main = _stage(stack, main, content)
        commit_companions = [_stage(stack, path, data) for path, data in companions.items()]
        stack.enter_context(reporting_write_errors(main))
        if not filesystem.is_stream(main):
            # The lock keeps two saves from interleaving their renames, which would leave a mixture too. A
            # fork in another thread, and Ctrl-C, both wait until the renames are done.
            stack.enter_context(forks_deferred())
            stack.enter_context(save_lock(Path(os.path.realpath(main))))
            stack.enter_context(interrupts_deferred())
            # `UNFINISHED` keeps an old main file from being used with new companions. So it is skipped
            # if there are no companions, or no old main file that differs from the new one.
            old_content = main.read_bytes() if commit_companions and main.exists() else None
            if old_content is not None and old_content != content:
                restore_main = _stage(stack, main, old_content)
                mark_unfinished = _stage(stack, main, UNFINISHED)
                mark_unfinished()
                commit_first = commit_companions.pop(0)
                try:
                    commit_first()
                except NGraphError:  # No companion has changed yet, so the old main file still fits them.
                    restore_main()
                    raise
        for commit in commit_companions:
            commit()
        commit_main()


def _stage(stack: ExitStack, path: Path, data: bytes | None) -> _Commit:
    """Stage some bytes for `path` until `stack` closes. If there are none, the commit removes the file."""
    action: _Commit
    if data is None:
        action = partial(path.unlink, missing_ok=True)
    else:
        temporary, action = stack.enter_context(_staging(path))
        temporary.write_bytes(data)
        filesystem.sync_file(temporary)

    def commit() -> None:
        with reporting_write_errors(path):
            action()

    return commit


@contextmanager
def _staging(path: Path) -> Iterator[tuple[Path, _Commit]]:
    """Yield a temporary path, and the function that commits its bytes to `path`."""
    with reporting_write_errors(path):
        if path.is_dir():  # The rename would fail too, but perhaps after a companion has been replaced.
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if filesystem.is_stream(path):
            with tempfile.TemporaryDirectory() as folder:
                temporary = Path(folder, "whole")
                yield temporary, partial(_append, temporary, path)
            return
        destination = Path(os.path.realpath(path))
        # The old file may be private, so its replacement is too, until it gets the same permissions.
        with partial_file(destination.parent, is_private=destination.exists()) as temporary:
            yield temporary, partial(_rename, temporary, destination)


def _rename(temporary: Path, destination: Path) -> None:
    filesystem.copy_permissions(destination, temporary)
    os.replace(temporary, destination)
    filesystem.sync_folder(destination.parent)


def _append(temporary: Path, stream: Path) -> None:
    with temporary.open("rb") as source, stream.open("ab") as destination:
        shutil.copyfileobj(source, destination)
