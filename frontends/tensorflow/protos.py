"""Reading the protobuf messages of a GraphDef's types, shapes, tensors and attributes, as Python values."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ngraph.dialects.tensors import MAX_RANK
from ngraph.frontends.positional import Invalid
from ngraph.support.dtypes import BY_NAME, HALVES, Array, DType
from ngraph.support.errors import NGraphError
from ngraph.support.third_party.tensorflow import import_graph_protos

try:
    from google.protobuf.unknown_fields import UnknownFieldSet

    GraphDef, MetaGraphDef, _DataType = import_graph_protos()
except ImportError:
    raise NGraphError("reading TensorFlow graphs needs tensorboard: pip install tensorboard") from None

MAX_DECLARED_ELEMENTS = 2**48
"""The bound on the product of a constant's nonzero lengths."""
_REFERENCE_OFFSET = 100
"""The number that is added to a type's code to give that of a TensorFlow 1 variable of the type."""


class _NumericType(NamedTuple):
    """An element type that can be computed with."""

    name: str
    """ngraph's name for the type."""
    field: str
    """The field of a TensorProto that lists such elements."""


_NUMERIC_TYPES = {
    "half": _NumericType("f16", "half_val"),
    "bfloat16": _NumericType("bf16", "half_val"),
    "float": _NumericType("f32", "float_val"),
    "double": _NumericType("f64", "double_val"),
    "int8": _NumericType("i8", "int_val"),
    "int16": _NumericType("i16", "int_val"),
    "int32": _NumericType("i32", "int_val"),
    "int64": _NumericType("i64", "int64_val"),
    "uint8": _NumericType("u8", "int_val"),
    "uint16": _NumericType("u16", "int_val"),
    "uint32": _NumericType("u32", "uint32_val"),
    "uint64": _NumericType("u64", "uint64_val"),
    "bool": _NumericType("bool", "bool_val"),
}
"""The supported element types, by TensorFlow's names."""


def type_name(code: int) -> str:
    """Return TensorFlow's name for the code of an element type, such as "float" for DT_FLOAT."""
    if code not in _DataType.values():
        return f"type {code}"
    return str(_DataType.Name(code % _REFERENCE_OFFSET)).removeprefix("DT_").lower()


def is_numeric(code: int) -> bool:
    """Tell whether a type's code is that of real numbers or bools, and not of strings or handles."""
    return type_name(code) in _NUMERIC_TYPES


def element_type(code: int) -> DType:
    """Return the dtype for a type's code, which must be numeric."""
    if not is_numeric(code):
        raise Invalid(f"tensors of {type_name(code)} are not supported")
    return BY_NAME[_NUMERIC_TYPES[type_name(code)].name]


def read_shape(proto: Any) -> list[int | None] | None:
    """Return the lengths in a TensorShapeProto, with None for an unknown one, or None for an unknown rank."""
    lengths = [dim.size for dim in proto.dim]
    if len(lengths) > MAX_RANK:
        raise Invalid(f"a tensor has at most {MAX_RANK} axes, but this one has {len(lengths)}")
    least = min(lengths, default=0)
    if least < -1:
        raise Invalid(f"a length cannot be {least}")
    if proto.unknown_rank:
        return None
    return [None if length == -1 else length for length in lengths]


# A TensorProto holds either its raw bytes, or a list of numbers whose last one repeats to fill the shape.


def _list_field(proto: Any) -> str:
    """Return the name of the field in which a numeric TensorProto may list its elements."""
    return _NUMERIC_TYPES[type_name(proto.dtype)].field


def repeated_bytes(proto: Any) -> int:
    """Return the bytes of memory that a TensorProto gains when its last number is repeated."""
    if not proto.tensor_shape.dim or not is_numeric(proto.dtype):
        return 0
    listed_count = len(getattr(proto, _list_field(proto)))
    if listed_count <= 1:
        return 0  # A single number is broadcast, which takes no memory.
    size = math.prod(dim.size for dim in proto.tensor_shape.dim[:MAX_RANK])
    return max(size - listed_count, 0) * element_type(proto.dtype).itemsize


def read_tensor(proto: Any) -> Array:
    """Return the elements of a TensorProto."""
    dtype = element_type(proto.dtype)
    declared = read_shape(proto.tensor_shape)
    shape = [length for length in declared or () if length is not None]
    nonzero_size = math.prod(length for length in shape if length != 0)
    if shape != declared or nonzero_size >= MAX_DECLARED_ELEMENTS:
        raise Invalid(f"a tensor needs known lengths, and under 2**48 elements, but its shape is {declared}")
    _refuse_stray_fields(proto, dtype)
    if content := proto.tensor_content:
        return _from_bytes(content, dtype, shape)
    return _fill_shape(_listed_elements(proto, dtype), shape)


def _refuse_stray_fields(proto: Any, dtype: DType) -> None:
    """Refuse a tensor whose numbers may be in the wrong field, since it would be read as zeros."""
    for field, _ in proto.ListFields():
        if field.name.endswith("_val") and field.name != _list_field(proto):
            raise Invalid(f"a tensor of {dtype} cannot have {field.name}")
    if len(UnknownFieldSet(proto)):
        raise Invalid(f"a tensor of {dtype} cannot have an unknown field")


def _from_bytes(content: bytes, dtype: DType, shape: Sequence[int]) -> Array:
    if len(content) != math.prod(shape) * dtype.itemsize:
        raise Invalid(f"{len(content)} bytes do not make a {dtype} tensor of the shape {shape}")
    values = np.frombuffer(content, dtype).reshape(shape)
    if dtype == np.bool_:
        return np.asarray(values.view(np.uint8) != 0)  # A file may hold any byte, but a bool must be 0 or 1.
    return values


def _listed_elements(proto: Any, dtype: DType) -> Array:
    """Return the numbers that a TensorProto lists, as a vector. An empty list stands for one zero."""
    numbers = getattr(proto, _list_field(proto)) or [0]
    if dtype == np.uint64:  # Left to itself, NumPy would hold a mix of large and small numbers as floats.
        return np.array(numbers, dtype)
    if dtype in HALVES:  # These are listed as their bits.
        return np.array(numbers).astype(np.uint16).view(dtype)
    return np.array(numbers).astype(dtype)


def _fill_shape(elements: Array, shape: Sequence[int]) -> Array:
    """Return an array that starts with some elements, and then repeats the last of them."""
    if len(elements) == 1:
        return np.broadcast_to(elements[0], shape)
    size = math.prod(shape)
    if len(elements) > size:
        raise Invalid(f"{len(elements)} numbers do not fit the shape {shape}")
    return np.pad(elements, (0, size - len(elements)), "edge").reshape(shape)


_ATTRIBUTE_READERS: dict[str, Callable[[Any], Any]] = {
    "s": lambda data: data.decode(errors="replace"),
    "i": int,
    "f": float,
    "b": bool,
    "type": lambda code: element_type(code) if is_numeric(code) else type_name(code),
    "shape": read_shape,
    "tensor": read_tensor,
    "func": lambda function: function.name,
}
"""The reader for each field in which an AttrValue, or its list, may hold a value."""


def read_attribute(proto: Any) -> Any:
    """Return the value of an AttrValue. A function, or a type that is not numeric, is given by its name."""
    kind = proto.WhichOneof("value")
    if kind == "list":
        items: list[Any] = []
        for field, read in _ATTRIBUTE_READERS.items():
            items += map(read, getattr(proto.list, field))
        return items
    if kind not in _ATTRIBUTE_READERS:
        raise Invalid("an attribute has no value")
    return _ATTRIBUTE_READERS[kind](getattr(proto, kind))
