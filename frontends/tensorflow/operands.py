"""Reading and checking the operands that hold shapes, indices and types, by TensorFlow's conventions."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, format_shape, shape_of
from ngraph.frontends.tensorflow.node import Node
from ngraph.support.dtypes import F32, I64, DType, extremes, kind_of


def length_inputs(node: Node, position: int) -> list[Length]:
    """Return the elements of an integer input as lengths, and require that none is negative."""
    evaluator = node.build.evaluator
    numbers = node.integer_inputs(position)
    lengths = [evaluator.length(number) for number in numbers]
    message = f"input {position} cannot hold negative numbers, but is {format_shape(numbers)}"
    for length in lengths:
        evaluator.require(length, message)
    return lengths


def length_input(node: Node, position: int) -> Length:
    """Return the only element of an integer input as a length, and require that it is not negative."""
    node.scalar(position)  # This checks that there is one element.
    return length_inputs(node, position)[0]


def integer_type(node: Node, attribute: str, default: DType) -> DType:
    """Return an attribute that must be an integer type."""
    dtype = node.dtype(attribute, default)
    if kind_of(dtype) not in "iu":
        raise Invalid(f"{attribute} must be a type of integers, not {dtype}")
    return dtype


def float_type(node: Node) -> DType:
    """Return the attribute `dtype`, which must be a float type, and is f32 by default."""
    dtype = node.dtype("dtype", F32)
    if kind_of(dtype) != "f":
        raise Invalid(f"dtype must be a type of floats, not {dtype}")
    return dtype


def shape_tensor(build: PositionalBuilder, lengths: Sequence[Length], dtype: DType) -> SSAValue:
    """Return some lengths as an integer vector, whose elements stay known to the partial evaluator."""
    evaluator = build.evaluator
    # Lengths are i64, so only another type may be too small. `require` demands a slack of at least 0.
    if dtype != I64:
        for length in lengths:
            _, largest = extremes(dtype)
            evaluator.require(int(largest) - length, f"a length, {length}, is more than {dtype} holds")
    vector = build.named.cast(build.vector(lengths), dtype)
    if not evaluator.is_known_at_entry(*lengths):
        # The evaluator cannot assume that a data-dependent dimension survives the cast, but it was checked.
        evaluator.record(vector, np.array(lengths, object))
    return vector


def expect_same_shape(build: PositionalBuilder, tensors: Sequence[SSAValue]) -> list[SSAValue]:
    """Require that some tensors have one shape, without broadcasting, and return them with equal lengths."""
    shapes = list(dict.fromkeys(shape_of(x) for x in tensors))
    message = f"the shapes {' and '.join(map(format_shape, shapes))} must be the same"
    common = list(shapes[0])
    for shape in shapes[1:]:
        if len(shape) != len(common):
            raise Invalid(message)
        common = [build.evaluator.require_equal(a, b, message) for a, b in zip(common, shape, strict=True)]
    return [build.fit(x, common, message) for x in tensors]


def input_of_rank(node: Node, position: int, least: int, most: int | None = None) -> SSAValue:
    """Return an input that must have from `least` to `most` axes. A `most` of None is no limit."""
    x = node[position]
    rank = len(shape_of(x))
    if rank >= least and (most is None or rank <= most):
        return x
    if most is None:
        wanted = f"at least {least}"
    elif most == least:
        wanted = str(least)
    else:
        wanted = f"{least} to {most}"
    raise Invalid(f"input {position} must have {wanted} axes, but has the shape {format_shape(shape_of(x))}")


def forbid_negative_indices(build: PositionalBuilder, indices: SSAValue) -> SSAValue:
    """Replace each negative index by one that is too large.

    In TensorFlow a negative index is out of range, whereas in the IR it would count from the end.
    """
    values = build.evaluator.value_of(indices)
    if kind_of(dtype_of(indices)) == "u" or (values is not None and (values >= 0).all()):
        return indices
    _, largest = extremes(I64)
    wide = build.expr(indices).cast(I64)
    return where(wide < 0, largest, wide).value
