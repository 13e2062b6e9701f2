"""Holding a node to its operator's schema, so that a translation meets only what the opset allows."""

from collections.abc import Sequence
from functools import cache

import onnx
from onnx.defs import OpSchema

from ngraph.frontends.positional import Invalid
from ngraph.support.dtypes import DType

OLDEST_OPSET = 7
NEWEST_OPSET = 29
"""A later one may give an operator a new meaning."""


@cache
def _schema(operator: str, opset: int) -> OpSchema:
    """Optimisers emit some operators, such as LayerNormalization, in opsets older than their first."""
    first = next(version for version in range(opset, NEWEST_OPSET + 1) if onnx.defs.has(operator, version))
    return onnx.defs.get_schema(operator, first)


def check_node(node: onnx.NodeProto, opset: int, dtypes: Sequence[DType | None]) -> None:
    """`dtypes` has the element type of each input, or None where one is left out."""
    schema = _schema(node.op_type, opset)
    for what, count, most in (
        ("inputs", len(node.input), schema.max_input),
        ("outputs", len(node.output), schema.max_output),
    ):
        if count > most:
            raise Invalid(f"it has {count} {what}, but opset {opset} allows at most {most}")
    names = [attribute.name for attribute in node.attribute]
    for attribute in node.attribute:
        if attribute.name not in schema.attributes and not attribute.name.startswith("__"):
            raise Invalid(f"there is no attribute '{attribute.name}' in opset {opset}")
        if attribute.ref_attr_name or names.count(attribute.name) > 1:
            raise Invalid(f"the attribute '{attribute.name}' must have one value")
    _check_inputs(schema, opset, dtypes)


def _check_inputs(schema: OpSchema, opset: int, dtypes: Sequence[DType | None]) -> None:
    formals, bound = schema.inputs, dict[str, tuple[int, DType]]()
    for position, dtype in enumerate([*dtypes, *[None] * (schema.min_input - len(dtypes))]):
        formal = formals[min(position, len(formals) - 1)]
        if dtype is None:
            if formal.option != OpSchema.FormalParameterOption.Optional:
                raise Invalid(f"input {position} is missing")
            continue
        spelled = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(dtype)).lower()
        if f"tensor({spelled})" not in formal.types:
            raise Invalid(f"input {position} cannot be {dtype} in opset {opset}")
        other, expected = bound.setdefault(formal.type_str, (position, dtype))
        if dtype != expected:
            raise Invalid(f"inputs {other} and {position} must have one type, but are {expected} and {dtype}")
