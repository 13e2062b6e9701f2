"""The safetensors reader, for `.ngraph` files, for the weights of `.mlir` text and for checkpoints.

    8 bytes    the size of the header, little-endian
    header     JSON: {"w": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}, "__metadata__": {...}}
    data       the tensors' bytes, back to back

The `safetensors` library writes these files. They are read here so that each byte is read once, straight
into the aligned array that keeps it. A checksum or the cache then sees the very bytes that are used.
"""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from ngraph.runtime.memory import aligned_empty
from ngraph.support.dtypes import BOOL, BY_NAME, U8, Array
from ngraph.support.errors import NGraphError
from ngraph.support.files import refuse_placeholder_file

_SIZE_FIELD_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000
"""The largest header that the `safetensors` library writes."""
_DTYPES = {name.upper(): dtype for name, dtype in BY_NAME.items()}
"""The element types that can be read. safetensors spells them as the IR does, but in capitals."""


class DamagedFile(Exception):
    """A file is not valid safetensors. The message is a clause, for an error that names the file."""


class TensorEntry(NamedTuple):
    """What the header says of one tensor."""

    dtype: str
    shape: list[int]
    start: int
    """The offset of the tensor's first byte from the start of the file."""
    stop: int


class TensorFile:
    """An open safetensors file, whose header has been read and checked. Tensors are read on demand."""

    header: bytes
    """All the bytes before the first tensor."""
    entries: dict[str, TensorEntry]
    """The tensors by name, in the order of their bytes in the file."""
    has_trailing_bytes: bool
    """Whether the file goes on after its last tensor."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self._size = file.seek(0, os.SEEK_END)
        self.header = self._read_header()
        try:
            self._metadata, self.entries = _parse_header(self.header)
        except (ValueError, RecursionError):
            raise DamagedFile("its header cannot be read") from None

        end = len(self.header)
        for entry in self.entries.values():
            if entry.start != end:
                raise DamagedFile("its tensors overlap or leave gaps")
            end = entry.stop
        self._require_size(end)
        self.has_trailing_bytes = self._size > end

    def metadata(self) -> dict[str, str]:
        return self._metadata

    def keys(self) -> list[str]:
        return list(self.entries)

    def read_raw(self, name: str) -> Array:
        """Read a tensor's bytes into a new array of u8 that starts on a cache line."""
        entry = self.entries[name]
        return self._read_span(entry.start, entry.stop)

    def _read_header(self) -> bytes:
        size_field = self._read_span(0, _SIZE_FIELD_BYTES).tobytes()
        json_size = int.from_bytes(size_field, "little")
        end = _SIZE_FIELD_BYTES + json_size
        self._require_size(end)
        if json_size > _MAX_HEADER_BYTES:
            raise DamagedFile(f"its header is above the limit of {_MAX_HEADER_BYTES:,} bytes")
        return size_field + self._read_span(_SIZE_FIELD_BYTES, end).tobytes()

    def _require_size(self, size: int) -> None:
        if self._size < size:
            raise DamagedFile(f"it is cut off after {self._size:,} bytes of at least {size:,}")

    def _read_span(self, start: int, stop: int) -> Array:
        self._require_size(stop)
        block = aligned_empty([stop - start], U8)
        self.file.seek(start)
        unfilled = block.data
        while unfilled:  # One system call reads at most 2 GB.
            count = cast(io.RawIOBase, self.file).readinto(unfilled)
            if not count:
                raise DamagedFile("it was cut off while it was read")
            unfilled = unfilled[count:]
        return block


def _parse_header(header: bytes) -> tuple[dict[str, str], dict[str, TensorEntry]]:
    """Return a header's metadata, and its tensors in file order. Raise ValueError if it is malformed."""
    fields = json.loads(header[_SIZE_FIELD_BYTES:].decode())
    if not isinstance(fields, dict):
        raise ValueError("the header is not an object")
    metadata = fields.pop("__metadata__", None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise ValueError("the metadata is not an object of strings")

    entries = {name: _parse_entry(entry, data_start=len(header)) for name, entry in fields.items()}
    in_file_order = sorted(entries, key=lambda name: (entries[name].start, entries[name].stop))
    return metadata, {name: entries[name] for name in in_file_order}


def _parse_entry(fields: object, data_start: int) -> TensorEntry:
    match fields:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [start, stop]}:
            are_counts = all(type(n) is int and 0 <= n < 2**63 for n in (*shape, start, stop))
            if are_counts and start <= stop:
                return TensorEntry(dtype, shape, data_start + start, data_start + stop)
    raise ValueError("a tensor lacks a valid dtype, shape or offsets")


@contextmanager
def open_tensor_file(path: Path, role: str) -> Iterator[TensorFile]:
    """Open a safetensors file. Errors introduce its path with `role`, such as "the checkpoint"."""
    try:
        with path.open("rb", buffering=0) as file:
            # The first bytes tell what a failed download or save has left in place of the file.
            refuse_placeholder_file(file.read(256), str(path))
            stored = TensorFile(file)
            if stored.has_trailing_bytes:
                raise DamagedFile("it goes on after its last tensor")
            yield stored
    except OSError as error:
        raise NGraphError(f"cannot read {role} {path}: {error.strerror or error}") from None
    except DamagedFile as error:
        raise NGraphError(
            f"cannot read {role} {path}: it is cut off, damaged or not a safetensors file ({error}); "
            "copy it or save it again"
        ) from None


def read_tensor(stored: TensorFile, name: str, path: Path) -> Array:
    """Read a tensor, with the element type and the shape that the file gives it."""
    entry = stored.entries[name]
    if entry.dtype not in _DTYPES:
        raise NGraphError(
            f"{path} holds '{name}' as {entry.dtype}, which cannot be read; store its bytes as U8"
        )
    raw = stored.read_raw(name)
    try:
        values = raw.view(_DTYPES[entry.dtype]).reshape(entry.shape)
    except ValueError as error:
        raise NGraphError(f"{path} gives '{name}' a shape that its bytes cannot have: {error}") from None
    check_bools(values, name, str(path))
    return values


def check_bools(values: Array, name: str, source: str) -> None:
    """Refuse a tensor of bools with a byte other than 0 or 1, which generated code would misread."""
    if values.dtype == BOOL and values.view(U8).max(initial=0) > 1:
        raise NGraphError(f"{source} is damaged: '{name}' holds bools that are neither 0 nor 1")
