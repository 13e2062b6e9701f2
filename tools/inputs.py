"""A model's inputs for the commands: from .npy files, or made up."""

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
from ngraph.support.files import read_bytes, refuse_stand_in

_HEADER_READERS = {
    (1, 0): npy.read_array_header_1_0,
    (2, 0): npy.read_array_header_2_0,
    (3, 0): npy.read_array_header_2_0,  # It differs only in how it spells the fields of records.
}


def name_and_value(option: str, text: str, names: Sequence[str] = ()) -> tuple[str, str]:
    """Split NAME=VALUE. Either side may hold an equals sign, so a known name goes first."""
    name = next((name for name in names if text.startswith(f"{name}=")), text.partition("=")[0])
    if not name or len(text) <= len(name) + 1:
        raise ArgumentError(f"{option} takes NAME=VALUE, but got '{text}'")
    return name, text[len(name) + 1 :]


def gather_inputs(specs: Sequence[TensorSpec], assignments: Sequence[str]) -> dict[str, Array]:
    """Read each NAME=FILE.npy. With none, make seeded random inputs and say so."""
    if not assignments:
        return random_inputs(specs, "--input")
    inputs = {}
    for assignment in assignments:
        name, file = name_and_value("--input", assignment, [spec.name for spec in specs])
        if name in inputs:
            raise ArgumentError(f"input '{name}' is given twice")
        inputs[name] = _read(name, Path(file))
    return inputs


def _read(name: str, path: Path) -> Array:
    try:
        refuse_stand_in(data := read_bytes(path), str(path))
        return _array(data, path)
    except NGraphError as error:
        raise NGraphError(f"input '{name}': {error}") from None


def _array(data: bytes, path: Path) -> Array:
    """NumPy's own reader would allocate whatever the header claims before it finds that the rest is short."""
    if data.startswith(b"PK"):
        raise NGraphError(f"{path} is an archive such as .npz; save each array alone, with numpy.save")
    file = io.BytesIO(data)
    try:
        if (version := npy.read_magic(file)) not in _HEADER_READERS:
            raise ValueError(f"its format's version, {version}, is unknown")
        shape, is_fortran, dtype = _HEADER_READERS[version](file)
        if dtype.hasobject:
            raise ValueError("it holds pickled Python objects")
        if (
            min(shape, default=0) < 0
            or (size := math.prod(shape) * dtype.itemsize) != len(data) - file.tell()
        ):
            raise ValueError(
                f"{len(data) - file.tell():,} bytes do not fit its header, {describe(dtype, shape)}"
            )
        return np.ndarray(shape, dtype, data, len(data) - size, order="F" if is_fortran else "C")
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise NGraphError(f"{path} is not a whole .npy file of numbers: {error}") from None
