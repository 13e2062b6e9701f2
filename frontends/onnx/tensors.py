"""Reading ONNX's tensors, from the model or from files beside it."""

import math
import os
from collections.abc import Container
from pathlib import Path, PurePosixPath

import ml_dtypes
import numpy as np
import onnx

from ngraph.frontends.positional import Invalid
from ngraph.support.dtypes import BOOL, CODED, NAMES, U8, Array, DType
from ngraph.support.stamps import depends_on

_LFS_POINTER = b"version https://git-lfs"


def element_type(code: int) -> DType:
    if code not in onnx.TensorProto.DataType.values():
        raise Invalid(f"the element type numbered {code} is not supported")
    dtype = (
        None if code == onnx.TensorProto.UNDEFINED else np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    )
    if dtype is None or dtype not in NAMES:
        raise Invalid(f"the element type {onnx.TensorProto.DataType.Name(code).lower()} is not supported")
    return dtype


def read_tensor(tensor: onnx.TensorProto, model_path: Path | None) -> Array:
    dtype = element_type(tensor.data_type)
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"its shape is {list(tensor.dims)}")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            values = _read_external(tensor, dtype, model_path)
        else:
            values = onnx.numpy_helper.to_array(tensor)
    except ValueError as error:
        raise Invalid(f"the tensor '{tensor.name}' is damaged: {error}") from None
    # Any byte but 0 is true in a file, while generated code expects 1.
    return np.asarray(values.view(U8) != 0) if dtype == BOOL else values


def read_sparse(sparse: onnx.SparseTensorProto, model_path: Path | None) -> Array:
    values, places = (read_tensor(part, model_path) for part in (sparse.values, sparse.indices))
    try:
        dense = np.zeros(sparse.dims, values.dtype)
        dense.flat[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape)] = (
            values
        )
    except (ValueError, IndexError, TypeError, MemoryError) as error:
        raise Invalid(f"the tensor '{sparse.values.name}' is damaged: {error}") from None
    return dense


def read_stored(graph: onnx.GraphProto, names: Container[str], model_path: Path | None) -> dict[str, Array]:
    dense = {t.name: read_tensor(t, model_path) for t in graph.initializer if t.name in names}
    return dense | {
        t.values.name: read_sparse(t, model_path) for t in graph.sparse_initializer if t.values.name in names
    }


def _read_external(tensor: onnx.TensorProto, dtype: DType, model_path: Path | None) -> Array:
    details = {entry.key: entry.value for entry in tensor.external_data}
    if not isinstance(location := details.get("location"), str) or not location:
        raise ValueError("it does not say which file holds its values")
    file = _locate(location, tensor.name, model_path)
    offset, count = int(details.get("offset", 0)), math.prod(tensor.dims)
    needed = -(-count * _bits(dtype) // 8)
    if offset < 0 or int(details.get("length", needed)) != needed:
        raise ValueError(f"its offset and length in {file.name} do not fit its shape, {list(tensor.dims)}")
    try:
        with file.open("rb") as opened:
            if opened.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise Invalid(f"{file} is a Git LFS pointer, not the weights; fetch it with `git lfs pull`")
        if (size := file.stat().st_size) < offset + needed:
            raise Invalid(
                f"{file} is cut short: it has {size} bytes, and '{tensor.name}' ends at {offset + needed}"
            )
        if dtype not in CODED:
            return np.fromfile(file, dtype, count, offset=offset).reshape(tensor.dims)
        packed = np.fromfile(file, U8, needed, offset=offset).tobytes()
        return onnx.numpy_helper.to_array(
            onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=packed)
        )
    except OSError as error:
        raise Invalid(f"cannot read {file}: {error.strerror}") from None


def _bits(dtype: DType) -> int:
    """In a file, where elements of less than a byte are packed."""
    if dtype not in CODED:
        return 8 * dtype.itemsize
    return int((ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo)(dtype).bits)


def _locate(location: str, name: str, model_path: Path | None) -> Path:
    """A model is data, so it may name only files in its own folder.

    A download cache links both the model and its weights into a store, so that folder is its own too.
    """
    if model_path is None:
        raise Invalid(f"the values of '{name}' are in the file '{location}', so load the model by its path")
    relative = PurePosixPath(location.replace("\\", "/"))
    folders = [model_path.parent.resolve(), model_path.resolve().parent]
    leaves = Invalid(f"the values of '{name}' are in '{location}', which is outside the model's folder")
    if relative.is_absolute() or ".." in relative.parts:
        raise leaves
    depends_on(model_path.parent / relative)
    for folder in folders:
        depends_on(folder / relative)
        if os.path.isfile(file := Path(os.path.realpath(folder / relative))):
            if not any(file.is_relative_to(allowed) for allowed in folders):
                raise leaves
            return file
    raise Invalid(f"the weights file {model_path.parent / relative} is missing; keep it beside the model")
