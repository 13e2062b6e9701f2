"""Records what loading a model read, to tell later whether its files still hold the same bytes.

The readers hand over the very bytes that they use. Hashing a file before or after loading would not do: it
may change in between, and even change back, and the cache would then pair one content with another's program.
"""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ngraph.support.hashing import Span, block_spans, digest_of, digests_in_file, readers_for
from ngraph.support.platform.filesystem import read_into
from ngraph.support.threads import map_in_threads

ABSENT = -1
"""The size that is recorded for a path at which there is nothing."""
NOT_A_FILE = -2
"""The size that is recorded for a folder, a pipe or a device."""


@dataclass
class Dependency:
    """A path that loading looked at, with the digest of each span that it read there."""

    path: str
    target: str
    """The path with its links resolved, which decides where a model's other files are looked for."""
    size: int
    spans: list[Span] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)

    def is_unchanged(self) -> bool:
        """Tell whether the path leads to the same place, with the same size and the same bytes read."""
        if _size(self.path) != self.size or os.path.realpath(self.path) != self.target:
            return False
        if not self.spans:
            return True
        try:
            with open(self.path, "rb", buffering=0) as file:
                return digests_in_file(file.fileno(), self.spans) == self.digests
        except OSError:
            return False


@dataclass
class Dependencies:
    """All the paths that loading looked at, in that order."""

    files: dict[str, Dependency] = field(default_factory=dict)

    def can_be_checked(self) -> bool:
        """Tell whether each path is a file or absent. A pipe cannot be reread, and a folder has no bytes."""
        return all(file.size != NOT_A_FILE for file in self.files.values())

    def are_unchanged(self) -> bool:
        return all(file.is_unchanged() for file in self.files.values())

    def content(self) -> list[str]:
        """List the digests of all that was read, wherever it lay.

        Comparing two such lists tells whether a model was loaded again from the same bytes.
        """
        return [digest for file in self.files.values() for digest in file.digests]


_recording: ContextVar[Dependencies | None] = ContextVar("dependencies", default=None)


@contextmanager
def recording() -> Iterator[Dependencies]:
    """Collect what the readers record while the block runs."""
    dependencies = Dependencies()
    token = _recording.set(dependencies)
    try:
        yield dependencies
    finally:
        _recording.reset(token)


def record_path(path: Path) -> Dependency | None:
    """Record what is at a path, and return the record, or None if nothing is being recorded.

    A reader calls this before it looks whether a file is there.
    """
    dependencies = _recording.get()
    if dependencies is None:
        return None
    name = str(path.absolute())
    # No file can have a null byte in its name, and `os.stat` would raise ValueError for one.
    if name not in dependencies.files and "\0" not in name:
        dependencies.files[name] = Dependency(name, os.path.realpath(name), _size(name))
    return dependencies.files.get(name)


def record_bytes(path: Path, offset: int, data: bytes | memoryview) -> None:
    """Record some bytes that were read from a file."""
    if file := record_path(path):
        view = memoryview(data)
        for start, end in block_spans(len(view)):
            file.spans.append((offset + start, offset + end))
            file.digests.append(digest_of([view[start:end]]))


def read_recorded(path: Path, offset: int, buffer: memoryview) -> bool:
    """Fill a buffer from a file on all threads, and record its bytes. Tell whether the file had enough."""
    spans = block_spans(len(buffer))
    with open(path, "rb", buffering=0) as opened:

        def read_block(span: Span) -> str | None:
            block = buffer[slice(*span)]
            count = read_into(opened.fileno(), offset + span[0], block)
            return digest_of([block]) if count == len(block) else None

        digests = map_in_threads(read_block, spans, readers_for(len(buffer)))
    if None in digests:
        return False
    if file := record_path(path):
        file.spans += [(offset + start, offset + end) for start, end in spans]
        file.digests += filter(None, digests)
    return True


def record_file(path: Path, data: bytes) -> None:
    """Record a whole file that was read."""
    file = record_path(path)
    if file and file.size != NOT_A_FILE:
        file.size = len(data)  # A file that is being written may have another size by now.
        record_bytes(path, 0, data)


def open_recorded(path: Path) -> io.BufferedReader:
    """Open a file, and record whatever is read from it."""
    return io.BufferedReader(_RecordedFile(path))


class _RecordedFile(io.FileIO):
    """A raw file that records every read."""

    def readinto(self, buffer: Any) -> int:
        offset = self.tell()
        count = super().readinto(buffer) or 0
        record_bytes(Path(self.name), offset, memoryview(buffer)[:count])
        return count

    def readall(self) -> bytes:
        offset = self.tell()
        data = super().readall()
        record_bytes(Path(self.name), offset, data)
        return data


def _size(path: str) -> int:
    """Return the size of a regular file, or else `ABSENT` or `NOT_A_FILE`."""
    try:
        status = os.stat(path)
    except OSError:
        return ABSENT
    return status.st_size if stat.S_ISREG(status.st_mode) else NOT_A_FILE
