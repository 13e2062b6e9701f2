"""The inputs that the `ngraph` command feeds to a model: `.npy` files, or else random values."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from ngraph.runtime.inspection.random_inputs import random_inputs
from ngraph.runtime.signature import TensorSpec, describe
from ngraph.support.arrays import Array
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import read_bytes, refuse_placeholder_file

_HEADER_READERS = {
    (1, 0): npy.read_array_header_1_0,
    (2, 0): npy.read_array_header_2_0,
    (3, 0): npy.read_array_header_2_0,  # Version 3 differs only in how it encodes field names.
}
"""NumPy's parser for each version of the `.npy` header."""


def split_assignment(option: str, text: str, known_names: Sequence[str] = ()) -> tuple[str, str]:
    """Split an option's NAME=VALUE. A name may hold an equals sign too, so known names are tried first."""
    known = [name for name in known_names if text.startswith(f"{name}=")]
    name = known[0] if known else text.partition("=")[0]
    value = text[len(name) + 1 :]
    if not name or not value:
        raise ArgumentError(f"{option} takes NAME=VALUE, but got '{text}'")
    return name, value


def gather_inputs(specs: Sequence[TensorSpec], assignments: Sequence[str]) -> dict[str, Array]:
    """Read the array of each `--input NAME=FILE.npy`. If there are none, return random inputs."""
    if not assignments:
        return random_inputs(specs, option="--input")
    inputs = {}
    for assignment in assignments:
        name, file = split_assignment("--input", assignment, [spec.name for spec in specs])
        if name in inputs:
            raise ArgumentError(f"input '{name}' is given twice")
        try:
            inputs[name] = _read_npy(Path(file))
        except NGraphError as error:
            raise NGraphError(f"input '{name}': {error}") from None
    return inputs


def _read_npy(path: Path) -> Array:
    data = read_bytes(path)
    # A failed download may leave an empty file, a Git LFS pointer or a web page, each with its own message.
    refuse_placeholder_file(data, str(path))
    if data.startswith(b"PK"):  # Every zip archive starts so.
        raise NGraphError(f"{path} is an archive such as .npz; save each array alone, with numpy.save")
    try:
        return _parse_npy(data)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:  # The header is a Python literal.
        raise NGraphError(f"{path} is not a whole .npy file of numbers: {error}") from None


def _parse_npy(data: bytes) -> Array:
    """Return the array in the bytes of a `.npy` file, without copying it.

    `numpy.load` would allocate whatever the header claims before it finds that the file is too short.
    """
    file = io.BytesIO(data)
    version = npy.read_magic(file)
    if version not in _HEADER_READERS:
        raise ValueError(f"its format's version, {version}, is unknown")
    shape, is_fortran, dtype = _HEADER_READERS[version](file)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects")

    offset = file.tell()
    size = len(data) - offset
    if any(length < 0 for length in shape) or math.prod(shape) * dtype.itemsize != size:
        raise ValueError(f"{size:,} bytes do not fit its header, {describe(dtype, shape)}")
    return np.ndarray(shape, dtype, data, offset, order="F" if is_fortran else "C")
