"""Holding a node to its schema or its function, so that a translation meets only what those allow."""

from collections.abc import Container, Mapping, Sequence
from functools import cache
from typing import Any

import onnx
from onnx.defs import OpSchema

from ngraph.frontends.positional import Invalid, dtype_of
from ngraph.frontends.positional.values import TensorSequence, Value
from ngraph.support.dtypes import DType
from ngraph.support.errors import NGraphError

OLDEST_OPSET = 7
NEWEST_OPSET = 29
"""A later one may give an operator a new meaning."""
_KINDS = onnx.AttributeProto
_FIELDS = {
    "f": _KINDS.FLOAT,
    "i": _KINDS.INT,
    "s": _KINDS.STRING,
    "t": _KINDS.TENSOR,
    "g": _KINDS.GRAPH,
    "floats": _KINDS.FLOATS,
    "ints": _KINDS.INTS,
    "strings": _KINDS.STRINGS,
}


def _check_onnx_version() -> None:
    """Refuse an old onnx, which gives a new opset an old meaning, and has wrong bodies for Attention."""
    if (known := onnx.defs.onnx_opset_version()) < NEWEST_OPSET:
        raise NGraphError(
            f"onnx {onnx.__version__} is too old: it defines operators up to opset {known}, and ngraph needs "
            f"those of opset {NEWEST_OPSET}. Run: pip install --upgrade onnx"
        )


@cache
def find_schema(operator: str, opset: int) -> OpSchema | None:
    """Optimisers emit some operators, such as LayerNormalization, in opsets older than their first."""
    _check_onnx_version()
    versions = (n for n in range(max(opset, 1), NEWEST_OPSET + 1) if onnx.defs.has(operator, n))
    return next((onnx.defs.get_schema(operator, version) for version in versions), None)


def has_meaning(operator: str, opset: int) -> bool:
    """Whether we know what it means in an opset. In one that is too old, it may mean what it does later."""
    if not 0 < opset < OLDEST_OPSET:
        return 0 < opset <= NEWEST_OPSET
    old, later = find_schema(operator, opset), find_schema(operator, OLDEST_OPSET)
    return old is not None and later is not None and old.since_version == later.since_version


def schema_of(operator: str, opset: int) -> OpSchema:
    if (schema := find_schema(operator, opset)) is None:
        raise Invalid(f"there is no such operator in opset {opset}")
    return schema


def check_node(node: onnx.NodeProto, opset: int, inputs: Sequence[Value]) -> None:
    schema = schema_of(node.op_type, opset)
    for what, count, most in (
        ("inputs", len(node.input), schema.max_input),
        ("outputs", len(node.output), schema.max_output),
    ):
        if count > most:
            raise Invalid(f"it has {count} {what}, but opset {opset} allows at most {most}")
    formals: Mapping[str, Any] = schema.attributes
    given = _check_attributes(node, formals, f"in opset {opset}")
    for name, formal in formals.items():
        if name not in given and formal.required:
            raise Invalid(f"the attribute '{name}' is missing")
        if name in given and given[name].type != int(formal.type):
            raise Invalid(f"the attribute '{name}' must be of type {formal.type.name.lower()}")
    _check_inputs(schema, opset, inputs)


def check_call(node: onnx.NodeProto, function: onnx.FunctionProto) -> None:
    if len(node.input) > len(function.input):
        raise Invalid(f"it has {len(node.input)} inputs, but its function takes {len(function.input)}")
    formals = {*function.attribute, *(attribute.name for attribute in function.attribute_proto)}
    _check_attributes(node, formals, "in its function")


def _check_attributes(
    node: onnx.NodeProto, formals: Container[str], where: str
) -> dict[str, onnx.AttributeProto]:
    given: dict[str, onnx.AttributeProto] = {}
    for attribute in node.attribute:
        if (name := attribute.name) not in formals and not name.startswith("__"):
            raise Invalid(f"there is no attribute '{name}' {where}")
        if attribute.ref_attr_name or name in given:
            raise Invalid(f"the attribute '{name}' must have one value")
        # A value in another type's field would be read as 0, or as an empty list.
        if any(
            _FIELDS.get(field.name, attribute.type) != attribute.type for field, _ in attribute.ListFields()
        ):
            raise Invalid(f"the attribute '{name}' holds a value that is not of its own type")
        given[name] = attribute
    return given


def _check_inputs(schema: OpSchema, opset: int, inputs: Sequence[Value]) -> None:
    formals, bound = schema.inputs, dict[str, tuple[int, DType]]()
    for position, value in enumerate([*inputs, *[None] * (schema.min_input - len(inputs))]):
        formal = formals[min(position, len(formals) - 1)]
        if isinstance(value, TensorSequence):
            if not any("seq(" in allowed for allowed in formal.types):
                raise Invalid(f"input {position} cannot be a sequence in opset {opset}")
            continue
        if value is None:
            may_be_empty = position < len(inputs) and any("optional(" in allowed for allowed in formal.types)
            if formal.option != OpSchema.FormalParameterOption.Optional and not may_be_empty:
                raise Invalid(f"input {position} is missing")
            continue
        dtype = dtype_of(value)
        spelled = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(dtype)).lower()
        if {f"tensor({spelled})", f"optional(tensor({spelled}))"}.isdisjoint(formal.types):
            raise Invalid(f"input {position} cannot be {dtype} in opset {opset}")
        if not formal.is_homogeneous:
            continue
        other, expected = bound.setdefault(formal.type_str, (position, dtype))
        if dtype != expected:
            raise Invalid(f"inputs {other} and {position} must have one type, but are {expected} and {dtype}")
