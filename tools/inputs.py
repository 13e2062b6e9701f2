"""The inputs that the `ngraph` command feeds to a model: `.npy` and `.npz` files, or else random values."""

import io
import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from ngraph.runtime.inspection.random_inputs import random_inputs
from ngraph.runtime.signature import TensorSpec, describe
from ngraph.support.arrays import Array
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import read_bytes, refuse_placeholder_file
from ngraph.support.platform.memory_limit import allocating

_HEADER_READERS = {
    (1, 0): npy.read_array_header_1_0,
    (2, 0): npy.read_array_header_2_0,
    (3, 0): npy.read_array_header_2_0,  # Version 3 differs only in how it encodes field names.
}
"""NumPy's parser for each version of the `.npy` header."""
_NPY_ERRORS = (ValueError, TypeError, SyntaxError, TokenError)  # The header is a Python literal.


def split_assignment(option: str, text: str, known_names: Sequence[str] = ()) -> tuple[str, str]:
    """Split an option's NAME=VALUE. A name may hold an equals sign too, so known names are tried first."""
    known = [name for name in known_names if text.startswith(f"{name}=")]
    name = known[0] if known else text.partition("=")[0]
    value = text[len(name) + 1 :]
    if not name or not value:
        raise ArgumentError(f"{option} takes NAME=VALUE, but got '{text}'")
    return name, value


def gather_inputs(
    specs: Sequence[TensorSpec], assignments: Sequence[str], lengths: Mapping[str, int] = {}
) -> dict[str, Array]:
    """Read the array of each `--input NAME=FILE.npy`. If there are none, return random ones of `lengths`."""
    if not assignments:
        return random_inputs(specs, "--input", lengths)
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


def read_samples(path: Path, specs: Sequence[TensorSpec]) -> list[dict[str, Array]]:
    """Read a `.npz` file that has an array for each input, whose first axis lists the samples.

    Other arrays, such as labels, are ignored. A model's only input may be in a `.npy` file instead.
    """
    arrays = {path.stem: _read_npy(path)} if path.suffix.lower() == ".npy" else _read_npz(path)
    if len(specs) == len(arrays) == 1:  # `numpy.savez(path, x)` makes up a name.
        arrays = dict(zip([specs[0].name], arrays.values(), strict=True))
    if not arrays.keys() >= {spec.name for spec in specs}:
        wanted = ", ".join(spec.name for spec in specs)
        raise NGraphError(f"{path} has the arrays {', '.join(arrays) or 'none'}, but the inputs are {wanted}")
    samples = {spec.name: _split_samples(arrays[spec.name], spec, path) for spec in specs}
    if len(set(map(len, samples.values()))) > 1:
        counts = ", ".join(f"{len(each)} of '{name}'" for name, each in samples.items())
        raise NGraphError(f"{path} must have as many samples of each input, but has {counts}")
    return [dict(zip(samples, sample, strict=True)) for sample in zip(*samples.values(), strict=True)]


def _split_samples(values: Array, spec: TensorSpec, path: Path) -> list[Array]:
    """Cut an array into an input's values: along a further axis if it has one, and otherwise into batches."""
    if spec.shape is None or values.ndim == 0 or values.ndim - len(spec.shape) not in (0, 1):
        raise NGraphError(
            f"{path} has {describe(values.dtype, values.shape)} for the input {spec}; "
            "its first axis must list the samples"
        )
    if values.ndim > len(spec.shape):
        return list(values)
    batch = spec.shape[0] if isinstance(spec.shape[0], int) and spec.shape[0] else 1
    if len(values) % batch:
        raise NGraphError(f"{path} has {len(values)} rows of '{spec.name}', which takes {batch} at a time")
    return [values[start : start + batch] for start in range(0, len(values), batch)]


def _read_npz(path: Path) -> dict[str, Array]:
    data = read_bytes(path)
    refuse_placeholder_file(data, str(path))
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            with allocating(sum(member.file_size for member in members), f"to unpack {path}"):
                return {x.filename.removesuffix(".npy"): _parse_npy(archive.read(x)) for x in members}
    except (*_NPY_ERRORS, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise NGraphError(
            f"{path} is not a whole .npz file of numbers, as numpy.savez writes: {error}"
        ) from None


def _read_npy(path: Path) -> Array:
    data = read_bytes(path)
    # A failed download may leave an empty file, a Git LFS pointer or a web page, each with its own message.
    refuse_placeholder_file(data, str(path))
    if data.startswith(b"PK"):  # Every zip archive starts so.
        raise NGraphError(f"{path} is an archive such as .npz; save each array alone, with numpy.save")
    try:
        return _parse_npy(data)
    except _NPY_ERRORS as error:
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
