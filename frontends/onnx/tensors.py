"""Reading ONNX's tensors, from the model or from files beside it."""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import onnx

from ngraph.frontends.onnx.structure import all_nodes
from ngraph.frontends.onnx.weight_files import check_line_ends, locate, read_span
from ngraph.frontends.positional import Invalid
from ngraph.frontends.positional.storage_types import bit_width
from ngraph.support.dtypes import BOOL, NAMES, STORAGE_DTYPES, U8, Array, DType
from ngraph.support.files import refuse_placeholder_file

MAX_SPARSE_BYTES = 2**31
"""Of a model's sparse tensors together, with their zeros. It is what an ONNX file holds of dense ones."""


def element_type(code: int) -> DType:
    if code not in onnx.TensorProto.DataType.values():
        raise Invalid(f"the element type numbered {code} is not supported")
    dtype = (
        None if code == onnx.TensorProto.UNDEFINED else np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    )
    if dtype is None or dtype not in NAMES:
        raise Invalid(f"the element type {onnx.TensorProto.DataType.Name(code).lower()} is not supported")
    return dtype


def read_tensor(tensor: onnx.TensorProto, model_path: Path | None = None) -> Array:
    dtype = element_type(tensor.data_type)
    with _checking(tensor):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            values = _read_external(tensor, dtype, model_path)
        elif (
            tensor.HasField("raw_data")
            and dtype in STORAGE_DTYPES
            and len(tensor.raw_data) != _size(tensor, dtype)
        ):
            raise ValueError(f"{len(tensor.raw_data)} bytes do not fit its shape, {list(tensor.dims)}")
        else:
            values = onnx.numpy_helper.to_array(tensor)
    # Any byte but 0 is true in a file, while generated code expects 1.
    return np.asarray(values.view(U8) != 0) if dtype == BOOL else values


@contextmanager
def _checking(tensor: onnx.TensorProto) -> Iterator[None]:
    """Report a negative length, or a ValueError in the block, as damage to the tensor."""
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"its shape is {list(tensor.dims)}")
        yield
    except ValueError as error:
        raise Invalid(f"the tensor '{tensor.name}' is damaged: {error}") from None


def read_sparse(sparse: onnx.SparseTensorProto, model_path: Path | None = None) -> Array:
    values, places = (read_tensor(part, model_path) for part in (sparse.values, sparse.indices))
    try:
        dense = np.zeros(sparse.dims, values.dtype)
        shapes = (values.size,), (values.size, dense.ndim)
        if values.ndim != 1 or places.shape not in shapes or places.dtype.kind != "i":
            raise ValueError("it must have a list of values, and an integer position for each")
        if ((places < 0) | (places >= (dense.size if places.ndim == 1 else dense.shape))).any():
            raise ValueError(f"a position is outside its shape, {list(sparse.dims)}")
        flat = places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape)
        if np.unique(flat).size < values.size:
            raise ValueError("it has two values for one position")
    except ValueError as error:
        raise Invalid(f"the tensor '{sparse.values.name}' is damaged: {error}") from None
    dense.flat[flat] = values
    return dense


def check_sparse_size(graphs: Sequence[onnx.GraphProto]) -> None:
    """Before any is read, since a few bytes may stand for any number of zeros."""
    attributes = [each for graph in graphs for node in all_nodes(graph.node) for each in node.attribute]
    tensors = [
        *(t for graph in (*graphs, *(each.g for each in attributes)) for t in graph.sparse_initializer),
        *(each.sparse_tensor for each in attributes if each.HasField("sparse_tensor")),
    ]
    size = sum(abs(math.prod(t.dims)) * element_type(t.values.data_type).itemsize for t in tensors)
    if size > MAX_SPARSE_BYTES:
        raise Invalid(f"its sparse tensors unpack to more than the limit, {MAX_SPARSE_BYTES // 2**30} GiB")


def read_stored(
    graph: onnx.GraphProto, names: Container[str], model_path: Path | None = None
) -> dict[str, Array]:
    dense = {t.name: read_tensor(t, model_path) for t in graph.initializer if t.name in names}
    for location, end in _ends(graph.initializer, dense).items():
        check_line_ends(locate(location, graph.name, model_path), end)
    return dense | {
        t.values.name: read_sparse(t, model_path) for t in graph.sparse_initializer if t.values.name in names
    }


def embed_external(
    nodes: Iterable[onnx.NodeProto], functions: Iterable[onnx.FunctionProto], model_path: Path | None
) -> None:
    """Move the values of the tensors in attributes and subgraphs from their files into the model.

    Nodes are translated again for other lengths, and by then the files may hold another model's weights.
    """
    attributes = [each for node in all_nodes(nodes) for each in node.attribute]
    for function in functions:
        attributes += function.attribute_proto
        attributes += (each for node in all_nodes(function.node) for each in node.attribute)
    for attribute in attributes:
        tensors = [attribute.t, *attribute.g.initializer]
        for sparse in (attribute.sparse_tensor, *attribute.g.sparse_initializer):
            tensors += (sparse.values, sparse.indices)
        external = [tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL]
        for tensor in external:
            with _checking(tensor):
                data = _external_bytes(tensor, element_type(tensor.data_type), model_path)
            tensor.raw_data = data.tobytes()
        for location, end in _ends(attribute.g.initializer, {t.name for t in external}).items():
            check_line_ends(locate(location, attribute.g.name, model_path), end)
        for tensor in external:
            tensor.data_location = onnx.TensorProto.DEFAULT


def _details(tensor: onnx.TensorProto) -> dict[str, str]:
    is_external = tensor.data_location == onnx.TensorProto.EXTERNAL
    return {entry.key: entry.value for entry in tensor.external_data if is_external}


def _ends(tensors: Sequence[onnx.TensorProto], read: Container[str]) -> dict[str, int]:
    """Where the last tensor ends, in each file that has been read from."""
    ends = {details["location"]: 0 for t in tensors if t.name in read and (details := _details(t))}
    for tensor in tensors:
        if (location := (details := _details(tensor)).get("location")) in ends:
            with suppress(ValueError, Invalid):  # One that is not needed may be damaged.
                end = int(details.get("offset", 0)) + _size(tensor, element_type(tensor.data_type))
                ends[location] = max(ends[location], end)
    return ends


def _read_external(tensor: onnx.TensorProto, dtype: DType, model_path: Path | None) -> Array:
    data = _external_bytes(tensor, dtype, model_path)
    if dtype not in STORAGE_DTYPES:
        return data.view(dtype).reshape(tensor.dims)
    packed = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
    return onnx.numpy_helper.to_array(packed)


def _external_bytes(tensor: onnx.TensorProto, dtype: DType, model_path: Path | None) -> Array:
    details = _details(tensor)
    if not isinstance(location := details.get("location"), str) or not location:
        raise ValueError("it does not say which file holds its values")
    file = locate(location, tensor.name, model_path)
    offset = int(details.get("offset", 0))
    needed = _size(tensor, dtype)
    if offset < 0 or int(details.get("length", needed)) != needed:
        raise ValueError(f"its offset and length in {file.name} do not fit its shape, {list(tensor.dims)}")
    try:
        with file.open("rb") as opened:
            if needed:
                refuse_placeholder_file(opened.read(256), str(file))
        if (size := file.stat().st_size) < offset + needed:
            raise Invalid(
                f"{file} is cut short: it has {size} bytes, and '{tensor.name}' ends at {offset + needed}"
            )
        return read_span(file, offset, needed)
    except OSError as error:
        raise Invalid(f"cannot read {file}: {error.strerror}") from None
    except MemoryError:
        raise Invalid(f"there is no memory for the {needed:,} bytes of '{tensor.name}'") from None


def _size(tensor: onnx.TensorProto, dtype: DType) -> int:
    """Its bytes in a file, where elements of less than a byte are packed."""
    return -(-math.prod(tensor.dims) * bit_width(dtype) // 8)
