"""TensorFlow's conventions for operands that hold shapes and positions."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, format_shape, shape_of
from ngraph.frontends.tensorflow.node import Node
from ngraph.support.dtypes import F32, I64, DType, extremes, kind_of


def length_inputs(node: Node, position: int) -> list[Length]:
    """An input's numbers, none of which may be negative."""
    evaluator = node.build.evaluator
    lengths = [*map(evaluator.length, numbers := node.integer_inputs(position))]
    for length in lengths:
        evaluator.require(
            length, f"input {position} cannot hold negative numbers, but is {format_shape(numbers)}"
        )
    return lengths


def length_input(node: Node, position: int) -> Length:
    node.scalar(position)
    return length_inputs(node, position)[0]


def integer_type(node: Node, attribute: str, default: DType) -> DType:
    if kind_of(dtype := node.dtype(attribute, default)) not in "iu":
        raise Invalid(f"{attribute} must be a type of integers, not {dtype}")
    return dtype


def float_type(node: Node) -> DType:
    if kind_of(dtype := node.dtype("dtype", F32)) != "f":
        raise Invalid(f"dtype must be a type of floats, not {dtype}")
    return dtype


def shape_tensor(build: PositionalBuilder, lengths: Sequence[Length], dtype: DType) -> SSAValue:
    """A vector whose elements stay known, even those that are measured in mid-call."""
    for length in lengths if dtype != I64 else ():
        build.evaluator.require(
            int(extremes(dtype)[1]) - length, f"a length, {length}, is more than {dtype} holds"
        )
    vector = build.named.cast(build.vector(lengths), dtype)
    if not build.evaluator.is_known_at_entry(*lengths):
        build.evaluator.record(vector, np.array(lengths, object))
    return vector


def alike(build: PositionalBuilder, tensors: Sequence[SSAValue]) -> list[SSAValue]:
    """They must have one shape, without broadcasting."""
    shapes = [*dict.fromkeys(map(shape_of, tensors))]
    message = f"the shapes {' and '.join(map(format_shape, shapes))} must be the same"
    common = list(shapes[0])
    for shape in shapes[1:]:
        if len(shape) != len(common):
            raise Invalid(message)
        common = [build.evaluator.require_equal(a, b, message) for a, b in zip(common, shape, strict=True)]
    return [build.fit(x, common, message) for x in tensors]


def of_rank(node: Node, position: int, least: int, most: int | None = None) -> SSAValue:
    shape = shape_of(x := node[position])
    if len(shape) < least or (most is not None and len(shape) > most):
        wanted = least if most == least else f"at least {least}" if most is None else f"{least} to {most}"
        raise Invalid(f"input {position} must have {wanted} axes, but has the shape {format_shape(shape)}")
    return x


def from_start(build: PositionalBuilder, indices: SSAValue) -> SSAValue:
    """A negative index is made one that is out of range, or it would count from the end."""
    values = build.evaluator.value_of(indices)
    if kind_of(dtype_of(indices)) == "u" or (values is not None and (values >= 0).all()):
        return indices
    wide = build.named.cast(indices, I64)
    return build.apply("where", build.apply("less", wide, 0), extremes(I64)[1], wide)
