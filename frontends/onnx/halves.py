"""Translating an operator on 16-bit floats in f32, so that no intermediate result is held in 16 bits."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from onnx.defs import OpSchema
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes.halves import round_result
from ngraph.frontends.onnx.node import Node
from ngraph.frontends.onnx.schemas import formal_at
from ngraph.frontends.positional import dtype_of
from ngraph.frontends.positional.values import Value
from ngraph.support.dtypes import HALVES, DType

_PAST_STATE = 3
"""The position of LinearAttention's optional input `past_state`."""


def translate_in_f32(
    node: Node, schema: OpSchema, translate: Callable[[Node], Sequence[Value]]
) -> Sequence[Value]:
    """Translate a node with its 16-bit inputs widened to f32, and round its outputs back.

    An output is rounded if the schema gives it the same type parameter, such as T, as a 16-bit input.

    `round_result` does the rounding. It leaves an operator that is a single op in its 16-bit type.
    """
    named = node.build.named
    inputs = list(node.inputs)
    half_types: dict[str, DType] = {}
    for position, x in enumerate(node.inputs):
        if isinstance(x, SSAValue) and dtype_of(x) in HALVES:
            half_types[formal_at(schema.inputs, position).type_str] = dtype_of(x)
            inputs[position] = named.widen(x)
    if schema.name == "LinearAttention" and node.optional(_PAST_STATE) is None and "T" in half_types:
        # No input binds the state's type, S, so it is the query's.
        half_types["S"] = half_types["T"]

    results = list(translate(replace(node, inputs=inputs)))
    for position, y in enumerate(results):
        dtype = half_types.get(formal_at(schema.outputs, position).type_str)
        if dtype is not None and isinstance(y, SSAValue):
            results[position] = round_result(named, y, dtype)
    return results
