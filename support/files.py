"""Writing files so that a failure leaves the old one whole."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ngraph.support.errors import NGraphError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path to write, which takes the place of `path` if the block succeeds."""
    final = path.resolve()
    temporary = final.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        temporary.touch()
        try:
            yield temporary
            _sync(temporary)  # Or a power cut could leave the new name on bytes that never arrived.
            os.replace(temporary, final)
            with suppress(OSError):  # Not every file system can do this for a folder.
                _sync(final.parent)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise NGraphError(f"cannot write {path}: {error.strerror or error}") from None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise NGraphError(f"cannot read {path}: {error.strerror or error}") from None
