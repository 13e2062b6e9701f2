"""Reading ONNX's tensors as arrays, be they dense or sparse, in the model or in external files."""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import onnx

from ngraph.dialects.symbolic.lengths import ceildiv
from ngraph.frontends.onnx.structure import all_nodes
from ngraph.frontends.onnx.weight_files import find_weights_file, read_span, refuse_text_mode_copy
from ngraph.frontends.positional import Invalid
from ngraph.frontends.positional.storage_types import bit_width
from ngraph.support.dtypes import BOOL, NAMES, STORAGE_DTYPES, U8, Array, DType

MAX_SPARSE_BYTES = 2**31
"""The most that a model's sparse tensors may unpack to in all. An ONNX file holds as much of dense ones."""


def element_type(code: int) -> DType:
    """Return the dtype for one of ONNX's `TensorProto.DataType` codes, and refuse an unsupported one."""
    if code not in onnx.TensorProto.DataType.values():
        raise Invalid(f"the element type numbered {code} is not supported")
    if code != onnx.TensorProto.UNDEFINED:
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
        if dtype in NAMES:
            return dtype
    raise Invalid(f"the element type {onnx.TensorProto.DataType.Name(code).lower()} is not supported")


def read_initializers(
    graph: onnx.GraphProto, names: Container[str], model_path: Path | None = None
) -> dict[str, Array]:
    """Return the values of those initializers of a graph, dense or sparse, that are among `names`."""
    arrays = {}
    for tensor in graph.initializer:
        if tensor.name in names:
            arrays[tensor.name] = read_tensor(tensor, model_path)
    _check_weights_files(graph, arrays, model_path)
    for sparse in graph.sparse_initializer:
        if sparse.values.name in names:
            arrays[sparse.values.name] = read_sparse(sparse, model_path)
    return arrays


# Dense tensors.


def read_tensor(tensor: onnx.TensorProto, model_path: Path | None = None) -> Array:
    """Return a dense tensor's values. `model_path` is needed if they are in an external file."""
    dtype = element_type(tensor.data_type)
    with _reporting_damage(tensor.name):
        _check_dims(tensor)
        if _is_external(tensor):
            values = _read_external(tensor, dtype, model_path)
        else:
            values = _read_embedded(tensor, dtype)
    # Any byte but 0 is true in a file, while generated code expects 1.
    return np.asarray(values.view(U8) != 0) if dtype == BOOL else values


def _read_embedded(tensor: onnx.TensorProto, dtype: DType) -> Array:
    # onnx does not check the size of packed data as it unpacks it.
    is_packed = dtype in STORAGE_DTYPES and tensor.HasField("raw_data")
    if is_packed and len(tensor.raw_data) != _stored_size(tensor, dtype):
        raise ValueError(f"{len(tensor.raw_data)} bytes do not fit its shape, {list(tensor.dims)}")
    return onnx.numpy_helper.to_array(tensor)


def _stored_size(tensor: onnx.TensorProto, dtype: DType) -> int:
    """Return the number of bytes that a tensor takes in a file, where sub-byte elements are packed."""
    bits: int = math.prod(tensor.dims) * bit_width(dtype)
    return ceildiv(bits, 8)


def _check_dims(tensor: onnx.TensorProto) -> None:
    if any(length < 0 for length in tensor.dims):
        raise ValueError(f"its shape is {list(tensor.dims)}")


@contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    """Report any ValueError in the block as damage to the named tensor."""
    try:
        yield
    except ValueError as error:
        raise Invalid(f"the tensor '{name}' is damaged: {error}") from None


# Sparse tensors.


def read_sparse(sparse: onnx.SparseTensorProto, model_path: Path | None = None) -> Array:
    """Return a sparse tensor as a dense array."""
    values = read_tensor(sparse.values, model_path)
    indices = read_tensor(sparse.indices, model_path)
    with _reporting_damage(sparse.values.name):
        dense = np.zeros(sparse.dims, values.dtype)
        # Each value has either one row-major index, or a row of coordinates.
        legal_shapes = [(values.size,), (values.size, dense.ndim)]
        if values.ndim != 1 or indices.shape not in legal_shapes or indices.dtype.kind != "i":
            raise ValueError("it must have a list of values, and an integer position for each")
        is_flat = indices.ndim == 1
        bounds = dense.size if is_flat else dense.shape
        if np.any((indices < 0) | (indices >= bounds)):
            raise ValueError(f"a position is outside its shape, {list(sparse.dims)}")
        flat_indices = indices if is_flat else np.ravel_multi_index(tuple(indices.T), dense.shape)
        if np.unique(flat_indices).size < values.size:
            raise ValueError("it has two values for one position")
    dense.flat[flat_indices] = values
    return dense


def check_sparse_size(graphs: Sequence[onnx.GraphProto]) -> None:
    """Refuse sparse tensors that would unpack to too much. A few bytes can stand for any number of zeros."""
    tensors: list[onnx.SparseTensorProto] = []
    for graph in graphs:
        tensors += graph.sparse_initializer
        for attribute in _all_attributes(graph.node):
            tensors += _sparse_tensors_in(attribute)
    total = sum(abs(math.prod(t.dims)) * element_type(t.values.data_type).itemsize for t in tensors)
    if total > MAX_SPARSE_BYTES:
        raise Invalid(f"its sparse tensors unpack to more than the limit, {MAX_SPARSE_BYTES // 2**30} GiB")


def _all_attributes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.AttributeProto]:
    """Yield the attributes of some nodes, and of the nodes in their subgraphs."""
    for node in all_nodes(nodes):
        yield from node.attribute


def _sparse_tensors_in(attribute: onnx.AttributeProto) -> list[onnx.SparseTensorProto]:
    """Return the sparse tensor that an attribute holds, or the sparse initializers of its subgraph."""
    held = [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else []
    return [*held, *attribute.g.sparse_initializer]


# Tensors in external files.


def embed_external_data(
    nodes: Iterable[onnx.NodeProto], functions: Iterable[onnx.FunctionProto], model_path: Path | None
) -> None:
    """Copy the values of the tensors in attributes and subgraphs from their files into the protos.

    Nodes are translated again for other shapes, and by then the files may hold another model's weights.
    """
    attributes = list(_all_attributes(nodes))
    for function in functions:
        attributes += function.attribute_proto
        attributes += _all_attributes(function.node)
    for attribute in attributes:
        tensors = [attribute.t, *attribute.g.initializer]
        for sparse in _sparse_tensors_in(attribute):
            tensors += [sparse.values, sparse.indices]
        external = [tensor for tensor in tensors if _is_external(tensor)]
        for tensor in external:
            with _reporting_damage(tensor.name):
                _check_dims(tensor)
                data = _external_bytes(tensor, element_type(tensor.data_type), model_path)
            tensor.raw_data = data.tobytes()
        # This check finds the files through the tensors, so those must still be marked as external.
        _check_weights_files(attribute.g, {tensor.name for tensor in external}, model_path)
        for tensor in external:
            tensor.data_location = onnx.TensorProto.DEFAULT


def _is_external(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)


def _external_reference(tensor: onnx.TensorProto) -> dict[str, str]:
    """Return the "location" of an external tensor's bytes, and their "offset" and "length" if it has them."""
    return {entry.key: entry.value for entry in tensor.external_data}


def _read_external(tensor: onnx.TensorProto, dtype: DType, model_path: Path | None) -> Array:
    data = _external_bytes(tensor, dtype, model_path)
    # A storage type, such as a 4-bit integer, may have several elements in a byte, which onnx unpacks.
    if dtype not in STORAGE_DTYPES:
        return data.view(dtype).reshape(tensor.dims)
    packed = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
    return onnx.numpy_helper.to_array(packed)


def _external_bytes(tensor: onnx.TensorProto, dtype: DType, model_path: Path | None) -> Array:
    """Return the bytes of an external tensor. A damaged reference to them raises ValueError."""
    reference = _external_reference(tensor)
    location = reference.get("location")
    if not isinstance(location, str) or not location:
        raise ValueError("it does not say which file holds its values")
    file = find_weights_file(location, tensor.name, model_path)
    offset = int(reference.get("offset", 0))
    size = _stored_size(tensor, dtype)
    if offset < 0 or int(reference.get("length", size)) != size:
        raise ValueError(f"its offset and length in {file.name} do not fit its shape, {list(tensor.dims)}")
    return read_span(file, offset, size, tensor.name)


def _check_weights_files(graph: onnx.GraphProto, read_names: Container[str], model_path: Path | None) -> None:
    """Refuse any file that a graph's initializers were read from, if it was copied in text mode.

    A file should end where its last tensor does, so the initializers that were not read count too.
    """
    read_locations: set[str] = set()
    expected_sizes: dict[str, int] = {}
    for tensor in filter(_is_external, graph.initializer):
        reference = _external_reference(tensor)
        location = reference.get("location", "")
        if tensor.name in read_names:
            read_locations.add(location)
        with suppress(ValueError, Invalid):  # An initializer that was not read may be damaged.
            end = int(reference.get("offset", 0)) + _stored_size(tensor, element_type(tensor.data_type))
            expected_sizes[location] = max(expected_sizes.get(location, 0), end)
    for location, size in expected_sizes.items():
        if location in read_locations:
            refuse_text_mode_copy(find_weights_file(location, graph.name, model_path), size)
