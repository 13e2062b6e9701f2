"""Translating an op on 16-bit floats, so that no sum, count, square or scale is held in 16 bits."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.dialects.scalars import common_dtype
from ngraph.dialects.tensor_axes.halves import round_result
from ngraph.frontends.positional import dtype_of
from ngraph.frontends.tensorflow.node import Node, Translation
from ngraph.frontends.tensorflow.values import Resource, Value
from ngraph.support.dtypes import F32, FLOATS, HALVES, DType, kind_of


def translate_in_f32(node: Node, translation: Translation) -> Sequence[Value]:
    """Translate a node with its inputs and variables widened, and round its results back to 16 bits.

    TensorFlow calls an op's element type T. Most ops have it for all their floats. A mixed op does not:
    FusedBatchNorm takes a 16-bit image beside an f32 scale and offset, and returns the image in 16 bits but
    its statistics in f32. So its inputs' types may differ, and only its first result is rounded.
    """
    float_types = _float_types(node)
    half_type = next((dtype for dtype in float_types if dtype in HALVES), None)
    if half_type is None:
        return translation.apply(node)
    if not translation.is_mixed:
        common_dtype(float_types, FLOATS)  # This refuses types that differ, which widening would hide.
    # A node that `widens` gives the translation its 16-bit inputs and variables as f32.
    results = list(translation.apply(replace(node, widens=True)))
    results_of_type_t = results[:1] if translation.is_mixed else results
    for position, y in enumerate(results_of_type_t):
        if isinstance(y, SSAValue) and dtype_of(y) == F32:
            results[position] = round_result(node.build.named, y, half_type)
    return results


def _float_types(node: Node) -> list[DType]:
    """Return the type of each input, or variable among the inputs, that holds floats."""
    values = (node.scope.content(x) if isinstance(x, Resource) else x for x in node.inputs)
    return [dtype_of(x) for x in values if isinstance(x, SSAValue) and kind_of(dtype_of(x)) == "f"]
