"""The container of a `.ngraph` file: safetensors, "sealed" with a version and a checksum of every byte.

Both are in the notes, a JSON object in the safetensors metadata. ngraph_file.py adds its own fields to it.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy

from ngraph.runtime.formats.tensor_file import DamagedFile, TensorFile
from ngraph.support.dtypes import STORAGE_DTYPES, U8, Array
from ngraph.support.errors import NGraphError
from ngraph.support.files import replacing

VERSION = 1
KEY = "ngraph.model"
"""The metadata's only key. safetensors writes several in any order, so equal models would differ on disk."""
CHECKPOINT_KEY = "ngraph.checkpoint"
"""The metadata's key in a checkpoint, which is a safetensors file of variables with no program."""
SAFETENSORS_MAGIC = re.compile(rb".{4}\0{4}\{", re.DOTALL)
"""The first 9 bytes of a safetensors file: the header's size, which is below 2**32, and an opening brace."""
MALFORMED_JSON_ERRORS = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
"""The exceptions that come from parsing and using JSON that has the wrong structure."""

_BLANK_CHECKSUM = "0" * 64
"""The text that takes the checksum's place in the file while the checksum is computed."""


def write_sealed(path: Path, tensors: Mapping[str, Array], notes: Mapping[str, Any]) -> None:
    """Write tensors and notes, with the version and the checksum added to the notes."""
    dense = {}
    for name, values in tensors.items():
        # safetensors lacks the storage types, such as i4, so their bytes are stored as u8.
        stored_dtype = U8 if values.dtype in STORAGE_DTYPES else values.dtype
        dense[name] = np.require(values, requirements="C").view(stored_dtype)
    metadata = {KEY: json.dumps({"version": VERSION, "sha256": _BLANK_CHECKSUM, **notes})}
    data = safetensors.numpy.save(dense, metadata)
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(data)
        # The first match is the checksum's place, since the notes start with it, after only the version.
        file.seek(data.index(_BLANK_CHECKSUM.encode()))
        file.write(hashlib.sha256(data).hexdigest().encode())


def read_sealed(file: BinaryIO, source: str) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return each tensor's raw bytes and the notes, once the version and the checksum have been checked."""
    file.seek(0)
    if not SAFETENSORS_MAGIC.match(file.read(9)):
        raise NGraphError(f"{source} is not a .ngraph file, or its start is damaged")
    try:
        stored = TensorFile(file)
        notes = _read_notes(stored.metadata(), source)
        blanked_header = stored.header.replace(notes["sha256"].encode(), _BLANK_CHECKSUM.encode(), 1)
        tensors = {name: stored.read_raw(name) for name in stored.entries}
    except DamagedFile as error:
        raise damage_error(source, str(error)) from None
    except MALFORMED_JSON_ERRORS:
        raise damage_error(source, "its header cannot be read") from None

    digest = hashlib.sha256(blanked_header)
    for raw in tensors.values():
        digest.update(raw.data)
    if stored.has_trailing_bytes or digest.hexdigest() != notes["sha256"]:
        raise damage_error(source, "it has been altered, and no longer matches its checksum")
    return tensors, notes


def damage_error(source: str, symptom: str) -> NGraphError:
    return NGraphError(f"{source} is damaged: {symptom}; copy it or save it again")


def _read_notes(metadata: Mapping[str, str], source: str) -> dict[str, Any]:
    """Parse the notes. Refuse other kinds of safetensors file, and newer versions of this one."""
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
