"""ONNX's operators that make constants, read shapes, or move elements without computing on them.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length, ceildiv, maximum, product
from ngraph.frontends.onnx.node import Node, translates, translates_in_f32
from ngraph.frontends.positional import (
    Integer,
    Invalid,
    dtype_of,
    format_shape,
    normalize_axis,
    padding,
    patterns,
    rearranging,
    shape_of,
)
from ngraph.support.dtypes import F32, I64, STORAGE_DTYPES, U8, Array


@translates("Constant")
def constant(node: Node) -> SSAValue:
    """Emit the value in whichever one of its attributes the node has."""
    readers: dict[str, Callable[[str], Array]] = {
        "value": node.tensor,
        "sparse_value": node.sparse_tensor,
        "value_float": lambda name: np.array(node.number(name), F32),
        "value_floats": lambda name: np.array(node.numbers(name), F32),
        "value_int": lambda name: np.array(node.integer(name), I64),
        "value_ints": lambda name: np.array(node.integers(name), I64),
    }
    present = [name for name in (*readers, "value_string", "value_strings") if node.has(name)]
    if len(present) > 1:
        raise Invalid("it has more than one value")
    if not present or present[0] not in readers:
        raise Invalid("only constants of numbers are supported")
    (attribute,) = present
    array = readers[attribute](attribute)
    key = node.proto.output[0]
    # Interning keeps the constant one weight, however often its graph is inlined or unrolled.
    return node.build.constant(node.scope.intern_array(key, array), key)


@translates("ConstantOfShape")
def constant_of_shape(node: Node) -> SSAValue:
    value = node.tensor("value") if node.has("value") else np.zeros(1, F32)
    if value.size != 1:
        raise Invalid("its value must be one number")
    lengths = [node.build.evaluator.length(n) for n in node.integer_inputs(0)]
    return node.build.full(lengths, value.item(), value.dtype)


@translates_in_f32("Range")
def range_(node: Node) -> SSAValue:
    return patterns.progression(node.build, node.scalar(0), node.scalar(1), node.scalar(2))


@translates("Shape")
def shape(node: Node) -> SSAValue:
    lengths = shape_of(node[0])
    start = node.integer("start", 0)
    end = node.integer("end", len(lengths))
    return node.build.vector(lengths[start:end])


@translates("Size")
def size(node: Node) -> SSAValue:
    return node.build.named.length(product(shape_of(node[0])), I64)


@translates("Reshape")
def reshape(node: Node) -> SSAValue:
    """Reshape. Unless `allowzero` is set, a 0 in the new shape copies the input's length at that position."""
    evaluator = node.build.evaluator
    x = node[0]
    old_shape = shape_of(x)
    new_shape = node.integer_inputs(1)
    if node.flag("allowzero"):
        return node.build.reshape(x, new_shape)
    if 0 in new_shape[len(old_shape) :]:
        raise Invalid(
            f"the shape {format_shape(new_shape)} copies a length from an axis that the input lacks"
        )

    # Replace each 0 by the old length. `evaluator.expr` folds that choice if the new length is constant.
    for axis, (old, new) in enumerate(zip(old_shape, new_shape, strict=False)):
        # A new length is a constant, a scalar that only the call knows, or else a symbolic expression.
        if isinstance(new, int | SSAValue):
            new_shape[axis] = where(evaluator.expr(new) == 0, old, new).value
        elif new == old:
            continue
        elif evaluator.is_known_at_entry(old, new):  # Both follow from the inputs' shapes alone.
            # Assume that a symbolic length is not 0, or that the old one is 0 too, and guard that.
            message = f"a 0 in the shape {format_shape(new_shape)} would copy a length"
            evaluator.require(maximum(new - 1, -old), message)
        else:
            # A data-dependent dimension cannot be specialized on, so the call chooses between the two.
            # `force_measure` gives the result a symbol of its own, instead of a long expression.
            new_shape[axis] = where(evaluator.expr(new) == 0, old, new).to_length(force_measure=True)
    return node.build.reshape(x, new_shape)


@translates("Flatten")
def flatten(node: Node) -> SSAValue:
    """Reshape to a matrix, whose rows are the axes before `axis`. That may be all of them."""
    lengths = shape_of(node[0])
    axis = node.integer("axis", 1)
    if axis != len(lengths):
        axis = normalize_axis(axis, len(lengths))
    return node.build.reshape(node[0], [product(lengths[:axis]), product(lengths[axis:])])


@translates("Squeeze")
def squeeze(node: Node) -> SSAValue:
    x = node[0]
    positions = node.static_integers(1, "axes", []) or rearranging.unit_axes(node.build, x)
    return node.build.squeeze(x, positions)


@translates("Unsqueeze")
def unsqueeze(node: Node) -> SSAValue:
    return node.build.unsqueeze(node[0], node.static_integers(1, "axes"))


@translates("Transpose")
def transpose(node: Node) -> SSAValue:
    x = node[0]
    reversed_order = range(len(shape_of(x)))[::-1]
    return node.build.transpose(x, node.integers("perm", reversed_order))


@translates("Expand")
def expand(node: Node) -> SSAValue:
    return node.build.expand(node[0], node.integer_inputs(1))


@translates("Tile")
def tile(node: Node) -> SSAValue:
    return rearranging.tile(node.build, node[0], node.integer_inputs(1))


@translates("Concat")
def concat(node: Node) -> SSAValue:
    return node.build.concat(node.all_inputs, node.integer("axis"))


@translates("Split")
def split(node: Node) -> list[SSAValue]:
    """Split an axis into one part for each output, of given sizes or else evenly."""
    x = node[0]
    count = len(node.proto.output)
    axis = normalize_axis(node.integer("axis", 0), len(shape_of(x)))
    length = shape_of(x)[axis]
    if node.integer("num_outputs", count) != count:
        raise Invalid(f"num_outputs is {node.integer('num_outputs')}, but it has {count} outputs")
    sizes = node.integer_inputs(1, "split", []) or _even_sizes(length, count, node.opset)
    if len(sizes) != count:
        raise Invalid(f"cannot split a length of {length} into {count} parts of {format_shape(sizes)}")
    return node.build.split(x, axis, sizes)


def _even_sizes(length: Length, count: int, opset: int) -> list[Length]:
    """Return the sizes of `count` equal parts. From opset 18 on, the last part may be shorter."""
    if opset < 18:
        return [length // count] * count
    size = ceildiv(length, count)
    return [size] * (count - 1) + [length - size * (count - 1)]


def _check_count(values: Sequence[Integer], expected: int, what: str) -> None:
    if len(values) != expected:
        raise Invalid(f"expected {expected} {what}, but got {format_shape(values)}")


@translates("Slice")
def slice_(node: Node) -> SSAValue:
    x = node[0]
    starts = node.integer_inputs(1, "starts")
    positions = node.static_integers(3, "axes", range(len(starts)))
    axis_count = len(node.build.distinct_axes_at(x, positions))
    ends = node.integer_inputs(2, "ends")
    steps = node.integer_inputs(4, default=[1] * len(starts))
    _check_count(starts, axis_count, "starts")
    _check_count(ends, axis_count, "ends")
    _check_count(steps, axis_count, "steps")
    for axis, start, end, step in zip(positions, starts, ends, steps, strict=True):
        x = node.build.slice(x, axis, start, end, step)
    return x


@translates("Pad")
def pad(node: Node) -> SSAValue:
    """Pad some axes. `pads` lists the amount before each of them, and then the amount after each."""
    build = node.build
    x = node[0]
    dtype = dtype_of(x)
    modes = ["constant", "reflect", "edge"]
    if node.opset >= 19:
        modes.append("wrap")
    mode = node.choice("mode", *modes)
    positions = node.static_integers(3, default=range(len(shape_of(x))))
    names = build.distinct_axes_at(x, positions)
    amounts = node.integer_inputs(1, "pads")
    _check_count(amounts, 2 * len(names), "pads")
    fill = build.full([], node.number("value", 0), dtype) if node.optional(2) is None else node.scalar(2)

    # A storage-only type, such as an 8-bit float, is padded as its bytes.
    padded_dtype = U8 if dtype in STORAGE_DTYPES else dtype
    x = build.named.bitcast(x, padded_dtype)
    fill = build.named.bitcast(fill, padded_dtype)
    for name, before, after in zip(names, amounts[: len(names)], amounts[len(names) :], strict=True):
        if mode == "constant":
            x = padding.pad_constant(build, x, name, before, after, fill)
        else:
            x = padding.pad_by_mode(build, x, name, before, after, mode)
    return build.named.bitcast(x, dtype)
