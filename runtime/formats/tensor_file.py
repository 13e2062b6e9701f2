"""Tensors in safetensors files, which may have come from anywhere."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import safetensors

from ngraph.runtime.formats.sealed_file import MALFORMED, MAX_HEADER
from ngraph.runtime.memory import bytes_of
from ngraph.support.cache.dependencies import record_bytes
from ngraph.support.dtypes import BOOL, U8, Array
from ngraph.support.errors import NGraphError
from ngraph.support.files import refuse_stand_in

_READABLE = {
    "BOOL",
    "BF16",
    "F16",
    "F32",
    "F64",
    *(f"{sign}{bits}" for sign in "IU" for bits in (8, 16, 32, 64)),
}


@contextmanager
def opened(path: Path, role: str) -> Iterator[Any]:
    """A safetensors file. Messages call it by its role, such as "the checkpoint"."""
    try:
        with path.open("rb") as file:  # Its errors are clearer than those of safetensors.
            refuse_stand_in(file.read(256), str(path))
        with safetensors.safe_open(path, "numpy") as stored:
            yield stored
    except OSError as error:
        raise NGraphError(f"cannot read {role} {path}: {error.strerror or error}") from None
    except safetensors.SafetensorError as error:
        raise NGraphError(
            f"cannot read {role} {path}: it is cut off, damaged or not a safetensors file ({error}); "
            "copy it or save it again"
        ) from None


def read_tensor(stored: Any, name: str, path: Path) -> Array:
    if (dtype := stored.get_slice(name).get_dtype()) not in _READABLE:
        raise NGraphError(f"{path} holds '{name}' as {dtype}, which cannot be read; store its bytes as U8")
    try:
        values = stored.get_tensor(name)
    except ValueError as error:  # NumPy has limits of its own on a shape.
        raise NGraphError(f"{path} gives '{name}' a shape that no array can have: {error}") from None
    return checked(values, name, str(path))


def record_tensors(file: BinaryIO, path: Path, tensors: Mapping[str, Array]) -> None:
    """Record for the cache the header of an open file, and the tensors that the library read from it."""
    prefix = file.read(8)
    header = file.read(min(int.from_bytes(prefix, "little"), MAX_HEADER))
    record_bytes(path, 0, prefix + header)
    try:
        entries = json.loads(header)
        offsets = {name: int(entries[name]["data_offsets"][0]) for name in tensors}
    except MALFORMED:
        raise NGraphError(f"{path} changed while it was read; load the model again") from None
    for name, values in tensors.items():
        record_bytes(path, len(prefix) + len(header) + offsets[name], bytes_of(values))


def checked(values: Array, name: str, source: str) -> Array:
    """Generated code counts on a bool's byte being 0 or 1."""
    if values.dtype == BOOL and values.view(U8).max(initial=0) > 1:
        raise NGraphError(f"{source} is damaged: '{name}' holds bools that are neither 0 nor 1")
    return values
