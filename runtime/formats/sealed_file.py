"""The container of a `.ngraph` file: safetensors, with a version and a checksum of every byte.

The library writes it. It is read here, so that each byte is read once, into the array that keeps it, and so
that the bytes that were checked are those that are used.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy

from ngraph.runtime.memory import aligned_empty
from ngraph.support.dtypes import CODED, U8, Array
from ngraph.support.errors import NGraphError
from ngraph.support.files import replacing

VERSION = 1
KEY = "ngraph.model"
"""The only one in the metadata: safetensors writes several in any order, and equal files would differ."""
CHECKPOINT_KEY = "ngraph.checkpoint"
START = re.compile(rb".{4}\0{4}\{", re.DOTALL)
"""Of any safetensors file: the header's size in eight bytes, and then the header."""
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
"""What JSON of the wrong form leads to."""
MAX_HEADER = 100_000_000
"""In bytes: the most that safetensors writes."""

_BLANK = "0" * 64
"""Stands in the checksum's place while that is computed."""


def write_sealed(path: Path, tensors: Mapping[str, Array], notes: Mapping[str, Any]) -> None:
    dense = {
        name: np.require(values, requirements="C").view(U8 if values.dtype in CODED else values.dtype)
        for name, values in tensors.items()
    }
    data = safetensors.numpy.save(dense, {KEY: json.dumps({"version": VERSION, "sha256": _BLANK, **notes})})
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(data)
        file.seek(data.index(_BLANK.encode()))
        file.write(hashlib.sha256(data).hexdigest().encode())


def damaged(source: str, sign: str) -> NGraphError:
    return NGraphError(f"{source} is damaged: {sign}; copy it or save it again")


def read_sealed(file: BinaryIO, source: str) -> tuple[dict[str, Array], dict[str, Any]]:
    """The bytes of each tensor, and the notes."""
    size = file.seek(0, os.SEEK_END)

    def reach(end: int) -> None:
        if size < end:
            raise damaged(source, f"it is cut off after {size:,} bytes of at least {end:,}")

    file.seek(0)
    if not START.match(head := file.read(9)):
        raise NGraphError(f"{source} is not a .ngraph file, or its start is damaged")
    reach(end := 8 + int.from_bytes(head[:8], "little"))
    if end - 8 > MAX_HEADER:
        raise damaged(source, f"its header is above the limit of {MAX_HEADER:,} bytes")
    head += file.read(max(end - len(head), 0))
    try:
        header = json.loads(head[8:end])
        notes = _notes(header.pop("__metadata__", None) or {}, source)
        digest = hashlib.sha256(head.replace(notes["sha256"].encode(), _BLANK.encode(), 1))
        spans = sorted((*entry["data_offsets"], name) for name, entry in header.items())
        reach(end := end + sum(abs(stop - start) for start, stop, _ in spans))
        tensors = {name: aligned_empty([stop - start], U8) for start, stop, name in spans}
    except MALFORMED:
        raise damaged(source, "its header cannot be read") from None
    for block in tensors.values():
        file.readinto(block.data)  # type: ignore[attr-defined]
        digest.update(block.data)
    if size != end or digest.hexdigest() != notes["sha256"]:
        raise damaged(source, "it has been altered, and no longer matches its checksum")
    return tensors, notes


def _notes(metadata: Mapping[str, str], source: str) -> dict[str, Any]:
    if CHECKPOINT_KEY in metadata:
        raise NGraphError(
            f"{source} is a checkpoint, which holds variables but no program; restore it with a Saver, "
            "and write a model with computation.save"
        )
    if KEY not in metadata:
        raise NGraphError(
            f"{source} is a safetensors file that holds no ngraph model, only tensors; "
            "if they are the weights of a .mlir file, load that"
        )
    notes: dict[str, Any] = json.loads(metadata[KEY])
    if notes["version"] > VERSION:
        raise NGraphError(
            f"{source} is a .ngraph file of version {notes['version']}, but this ngraph reads only up to "
            f"version {VERSION}; upgrade ngraph"
        )
    return notes
