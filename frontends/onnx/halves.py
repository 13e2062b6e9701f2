"""Translating an operator on 16-bit floats, so that no sum, count, square or scale is held in 16 bits."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from onnx.defs import OpSchema
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes.halves import round_result
from ngraph.frontends.onnx.node import Node
from ngraph.frontends.positional import dtype_of
from ngraph.frontends.positional.values import Value
from ngraph.support.dtypes import HALVES, DType


def translate_in_f32(
    node: Node, schema: OpSchema, translate: Callable[[Node], Sequence[Value]]
) -> Sequence[Value]:
    """Translate a node with its inputs widened, and round each output that has the type of one of those."""
    named = node.build.named
    inputs = list(node.inputs)
    half_types: dict[str, DType] = {}
    for position, x in enumerate(node.inputs):
        if isinstance(x, SSAValue) and dtype_of(x) in HALVES:
            half_types[_type_parameter(schema.inputs, position)] = dtype_of(x)
            inputs[position] = named.widen(x)
    if schema.name == "LinearAttention" and node.optional(3) is None and "T" in half_types:
        half_types["S"] = half_types[
            "T"
        ]  # With no past state to give it one, the state has the query's type.
    results = list(translate(replace(node, inputs=inputs)))
    for position, y in enumerate(results):
        dtype = half_types.get(_type_parameter(schema.outputs, position))
        if dtype is not None and isinstance(y, SSAValue):
            results[position] = round_result(named, y, dtype)
    return results


def _type_parameter(formals: Sequence[OpSchema.FormalParameter], position: int) -> str:
    """Return the name, such as T, that a schema gives to a type. The last parameter may repeat."""
    return str(formals[min(position, len(formals) - 1)].type_str)
