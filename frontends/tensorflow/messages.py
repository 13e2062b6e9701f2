"""The types, shapes, tensors and attributes in a GraphDef, as Python's and NumPy's."""

import math
from typing import Any

import numpy as np

from ngraph.dialects.tensors import MAX_RANK
from ngraph.frontends.positional import Invalid
from ngraph.support.dtypes import BY_NAME, HALVES, Array, DType
from ngraph.support.errors import NGraphError

try:
    from google.protobuf.unknown_fields import UnknownFieldSet
    from tensorboard.compat.proto import graph_pb2, meta_graph_pb2, types_pb2
except ImportError:
    raise NGraphError("reading TensorFlow graphs needs tensorboard: pip install tensorboard") from None

GraphDef, MetaGraphDef = graph_pb2.GraphDef, meta_graph_pb2.MetaGraphDef

MAX_DECLARED_ELEMENTS = 2**48
_REFERENCE = 100
"""Added to a type, it gives that of a TensorFlow 1 variable."""
_TYPES = {
    "half": ("f16", "half_val"),
    "bfloat16": ("bf16", "half_val"),
    "float": ("f32", "float_val"),
    "double": ("f64", "double_val"),
    **{f"int{bits}": (f"i{bits}", "int_val") for bits in (8, 16, 32)},
    **{f"uint{bits}": (f"u{bits}", "int_val") for bits in (8, 16)},
    "int64": ("i64", "int64_val"),
    "uint32": ("u32", "uint32_val"),
    "uint64": ("u64", "uint64_val"),
    "bool": ("bool", "bool_val"),
}
"""Our name for each, and the field that lists its elements."""


def type_name(code: int) -> str:
    if code not in types_pb2.DataType.values():
        return f"type {code}"
    return str(types_pb2.DataType.Name(code % _REFERENCE)).removeprefix("DT_").lower()


def is_numeric(code: int) -> bool:
    return type_name(code) in _TYPES


def element_type(code: int) -> DType:
    if not is_numeric(code):
        raise Invalid(f"tensors of {type_name(code)} are not supported")
    return BY_NAME[_TYPES[type_name(code)][0]]


def read_shape(proto: Any) -> list[int | None] | None:
    """None stands for what is unknown: a length, or the rank."""
    if len(proto.dim) > MAX_RANK:
        raise Invalid(f"a tensor has at most {MAX_RANK} axes, but this one has {len(proto.dim)}")
    if (least := min((dim.size for dim in proto.dim), default=0)) < -1:
        raise Invalid(f"a length cannot be {least}")
    return None if proto.unknown_rank else [dim.size if dim.size >= 0 else None for dim in proto.dim]


def repeated_bytes(proto: Any) -> int:
    """What a tensor gains as its last number fills the rest. A lone number is only broadcast."""
    if not proto.tensor_shape.dim or not is_numeric(proto.dtype):
        return 0
    count = len(getattr(proto, _TYPES[type_name(proto.dtype)][1]))
    size = math.prod(dim.size for dim in proto.tensor_shape.dim[:MAX_RANK])
    return max(size - count, 0) * element_type(proto.dtype).itemsize if count > 1 else 0


def read_tensor(proto: Any) -> Array:
    dtype, lengths = element_type(proto.dtype), read_shape(proto.tensor_shape)
    shape = [n for n in lengths or () if n is not None]
    if shape != lengths or math.prod(filter(None, shape)) >= MAX_DECLARED_ELEMENTS:
        raise Invalid(f"a tensor needs known lengths, and under 2**48 elements, but its shape is {lengths}")
    size, field = math.prod(shape), _TYPES[type_name(proto.dtype)][1]
    # Its numbers would otherwise be taken for absent, and so for zeros.
    strays = [f.name for f, _ in proto.ListFields() if f.name.endswith("_val") and f.name != field]
    if strays or len(UnknownFieldSet(proto)):
        raise Invalid(f"a tensor of {dtype} cannot have {strays[0] if strays else 'an unknown field'}")
    if content := proto.tensor_content:
        if len(content) != size * dtype.itemsize:
            raise Invalid(f"{len(content)} bytes do not make a {dtype} tensor of the shape {shape}")
        values = np.frombuffer(content, dtype).reshape(shape)
        return values.view(np.uint8) != 0 if dtype == np.bool_ else values
    listed = np.array(getattr(proto, field) or [0])
    if dtype == np.uint64:  # NumPy would hold a mix of large and small ones as floats.
        listed = np.array(proto.uint64_val or [0], dtype)
    listed = listed.astype(np.uint16).view(dtype) if dtype in HALVES else listed.astype(dtype)
    if len(listed) == 1:
        return np.broadcast_to(listed[0], shape)
    if len(listed) > size:
        raise Invalid(f"{len(listed)} numbers do not fit the shape {shape}")
    return np.pad(listed, (0, size - len(listed)), "edge").reshape(shape)  # The last one repeats.


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


_READERS = {
    "s": _text,
    "i": int,
    "f": float,
    "b": bool,
    "type": lambda code: element_type(code) if is_numeric(code) else type_name(code),
    "shape": read_shape,
    "tensor": read_tensor,
    "func": lambda function: function.name,
}


def read_attribute(proto: Any) -> Any:
    """A type that is no number's is given by its name, and so is a function."""
    if (kind := proto.WhichOneof("value")) == "list":
        return [read(item) for field, read in _READERS.items() for item in getattr(proto.list, field)]  # type: ignore[operator]
    if kind not in _READERS:
        raise Invalid("an attribute has no value")
    return _READERS[kind](getattr(proto, kind))  # type: ignore[operator]
