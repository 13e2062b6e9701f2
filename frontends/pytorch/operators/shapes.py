"""ATen's views, copies and conversions, and the operators that join, cut and pad tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length, ceildiv, maximum, product
from ngraph.frontends.positional import (
    Integer,
    Invalid,
    as_static,
    dtype_of,
    normalize_axis,
    padding,
    rearranging,
    shape_of,
)
from ngraph.frontends.positional.gradients import vjp
from ngraph.frontends.positional.patterns import diagonal_numbers
from ngraph.frontends.positional.slicing import FAR
from ngraph.frontends.pytorch.call import Call, Scalar, is_empty_list, reduced_axes, traced, translates
from ngraph.support.dtypes import I32, I64, U8, extremes, kind_of, widened

# Copies and conversions.


@translates("alias", "clone", "contiguous", "lift_fresh", "lift_fresh_copy", "resolve_conj", "resolve_neg")
@translates("_conj", "conj", "conj_physical", "positive", "prims.clone", "prims.view_of", "prims.device_put")
def identity(op: Call, x: SSAValue, *options: Any) -> SSAValue:
    return x


@translates("detach")
def detach(op: Call, x: SSAValue) -> SSAValue:
    return op.build.apply("stop_gradient", x)


@translates("to", "_to_copy", "type_as", "prims.convert_element_type")
def convert(op: Call, x: SSAValue, *others: Any, **options: Any) -> SSAValue:
    if kind_of(dtype_of(x)) != "f" or kind_of(op.dtype) not in "iu":
        return op.build.named.cast(x, op.dtype)
    # The IR's cast saturates. PyTorch's wraps around, and on x86 gives the lowest integer if it overflows.
    wide = I32 if op.dtype.itemsize <= 4 and kind_of(op.dtype) == "i" else I64
    values = op.expr(x, widened(dtype_of(x)))
    lowest, highest = extremes(wide)
    fits = (values >= float(lowest)) & (values < float(highest + 1))
    return where(fits, values.cast(wide), lowest).cast(op.dtype).value


@translates("copy", "prims.copy_to")
def copy(op: Call, x: SSAValue, source: Scalar) -> SSAValue:
    values = convert(op, source) if isinstance(source, SSAValue) else op.tensor(source, op.dtype)
    extra_axes = len(shape_of(values)) - len(shape_of(x))
    return op.build.expand(op.build.squeeze(values, range(max(extra_axes, 0))), shape_of(x))


@translates("view.dtype")
def bitcast(op: Call, x: SSAValue) -> SSAValue:
    return op.build.named.bitcast(op.build.named.cast(x, U8) if kind_of(dtype_of(x)) == "b" else x, op.dtype)


# Reshaping.


@translates("view", "_unsafe_view", "reshape", "_reshape_alias", "view_copy", "prims.reshape")
def reshape(op: Call, x: SSAValue, shape: Sequence[Integer], strides: Any = None) -> SSAValue:
    return op.build.reshape(x, shape)


@translates("view_as", "reshape_as")
def reshape_as(op: Call, x: SSAValue, other: SSAValue) -> SSAValue:
    return op.build.reshape(x, shape_of(other))


@translates("flatten.using_ints", "prims.collapse_view")
def flatten(op: Call, x: SSAValue, first: int, last: int) -> SSAValue:
    x, first = op.along(x, first)
    shape = shape_of(x)
    end = normalize_axis(last, len(shape)) + 1
    return op.build.reshape(x, [*shape[:first], product(shape[first:end]), *shape[end:]])


@translates("unflatten.int")
def unflatten(op: Call, x: SSAValue, dim: int, sizes: Sequence[Integer]) -> SSAValue:
    x, axis = op.along(x, dim)
    shape = shape_of(x)
    known = product(op.length(size) for size in sizes if size != -1)
    parts = [shape[axis] // known if size == -1 else size for size in sizes]
    return op.build.reshape(x, [*shape[:axis], *parts, *shape[axis + 1 :]])


@translates("unsqueeze")
def unsqueeze(op: Call, x: SSAValue, dim: int) -> SSAValue:
    return op.build.unsqueeze(x, [dim])


@translates("squeeze", "prims.squeeze")
def squeeze(op: Call, x: SSAValue, dims: int | Sequence[int] | None = None) -> SSAValue:
    """Drop the axes that the trace dropped. Tracing assumes that no other is 1 long, but records no guard."""
    candidates = [] if is_empty_list(dims) else reduced_axes(x, dims)
    traced_shape = traced(op.node.args[0]).shape
    dropped = [axis for axis in candidates if _is_known_one(traced_shape[axis])]
    evaluator = op.build.evaluator
    for axis in sorted(set(candidates) - set(dropped)):
        length = shape_of(x)[axis]
        evaluator.require(
            _distance(length, 1) - 1, f"it was traced for a length other than 1, at axis {axis}"
        )
    return op.build.squeeze(x, dropped)


def _is_known_one(length: int | torch.SymInt) -> bool:
    return bool(torch.fx.experimental.symbolic_shapes.statically_known_true(length == 1))


def _distance(a: Length, b: Length) -> Length:
    return maximum(a - b, b - a)


@translates("permute", "prims.transpose")
def permute(op: Call, x: SSAValue, order: Sequence[int]) -> SSAValue:
    return op.build.transpose(x, order)


@translates("transpose.int", "swapaxes", "t")
def transpose(op: Call, x: SSAValue, first: int = 0, second: int = -1) -> SSAValue:
    order = list(range(len(shape_of(x))))
    if order:
        order[first], order[second] = order[second], order[first]
    return op.build.transpose(x, order)


@translates("expand", "broadcast_to")
def expand(op: Call, x: SSAValue, shape: Sequence[Integer], implicit: bool = False) -> SSAValue:
    return op.build.expand(x, [1 if length == -1 else length for length in shape])


@translates("expand_as")
def expand_as(op: Call, x: SSAValue, other: SSAValue) -> SSAValue:
    return op.build.expand(x, shape_of(other))


@translates("prims.broadcast_in_dim")
def broadcast_in_dim(op: Call, x: SSAValue, shape: Sequence[Integer], kept: Sequence[int]) -> SSAValue:
    new_axes = [axis for axis in range(len(shape)) if axis not in kept]
    return op.build.expand(op.build.unsqueeze(x, new_axes), shape)


@translates("prims.split_dim")
def split_dim(op: Call, x: SSAValue, dim: int, outer: Integer) -> SSAValue:
    return unflatten(op, x, dim, [outer, -1])


@translates("repeat")
def repeat(op: Call, x: SSAValue, repeats: Sequence[Integer]) -> SSAValue:
    x = op.build.unsqueeze(x, range(len(repeats) - len(shape_of(x))))
    return rearranging.tile(op.build, x, repeats)


@translates("flip", "prims.rev")
def flip(op: Call, x: SSAValue, dims: Sequence[int]) -> SSAValue:
    return rearranging.flip_axes(op.build, op.at_least_1d(x), dims)


@translates("roll")
def roll(op: Call, x: SSAValue, shifts: Sequence[Integer], dims: Sequence[int]) -> SSAValue:
    y = op.at_least_1d(x) if dims else op.along(x, None)[0]
    for shift, dim in zip(shifts, dims or [0], strict=True):
        y = rearranging.roll(op.build, y, dim, shift)
    return op.build.reshape(y, shape_of(x))


# Cutting and joining.


@translates("slice.Tensor")
def slice_axis(
    op: Call, x: SSAValue, dim: int, start: Integer | None, end: Integer | None, step: Integer
) -> SSAValue:
    return op.build.slice(x, dim, 0 if start is None else start, FAR if end is None else end, step)


def checked_position(op: Call, x: SSAValue, dim: int, index: Integer, count: Length) -> Length:
    """Return the position of an index that may count from the end, and check that `count` elements follow."""
    evaluator = op.build.evaluator
    length = shape_of(x)[dim]
    n = evaluator.expr(index)
    start = where(n < 0, n + length, n).to_length()
    message = f"an index is out of range for axis {dim}, whose length is {length}"
    evaluator.require(start, message)
    evaluator.require(length - start - count, message)
    return start


@translates("narrow.default")
def narrow(op: Call, x: SSAValue, dim: int, start: Integer, length: Integer) -> SSAValue:
    (name,) = op.build.axes_at(x, [dim])
    count = op.length(length)
    return op.build.named.slice(x, name, checked_position(op, x, dim, start, count), count)


@translates("select.int")
def select(op: Call, x: SSAValue, dim: int, index: Integer) -> SSAValue:
    if isinstance(index, SSAValue):
        return op.build.gather(x, [index], normalize_axis(dim, len(shape_of(x))))
    return op.build.squeeze(narrow(op, x, dim, index, 1), [dim])


@translates("split_with_sizes", "unsafe_split_with_sizes", "split.sizes")
def split_with_sizes(op: Call, x: SSAValue, sizes: Sequence[Integer], dim: int) -> list[SSAValue]:
    return op.build.split(x, dim, sizes)


@translates("split.Tensor", "unsafe_split")
def split(op: Call, x: SSAValue, size: Integer, dim: int) -> list[SSAValue]:
    """Cut an axis into as many parts as the trace did. The last part takes what is left."""
    count = len(traced(op.node))
    length = op.length(size)
    last = shape_of(x)[dim] - (count - 1) * length
    message = f"it was traced for a length that gives {count} parts"
    op.build.evaluator.require(length - last, message)
    if count > 1 and length != 0:
        op.build.evaluator.require(last - 1, message)
    return op.build.split(x, dim, [length] * (count - 1) + [last])


@translates("chunk", "unsafe_chunk")
def chunk(op: Call, x: SSAValue, count: int, dim: int) -> list[SSAValue]:
    return split(op, x, ceildiv(shape_of(x)[dim], count), dim)


@translates("unbind.int")
def unbind(op: Call, x: SSAValue, dim: int) -> list[SSAValue]:
    return op.build.unstack(x, dim, len(traced(op.node)))


@translates("cat", "concat", "concatenate", "prims.cat")
def cat(op: Call, tensors: Sequence[SSAValue], dim: int) -> SSAValue:
    # An empty vector may be joined to a tensor of any shape, and is skipped.
    parts = [x for x in tensors if shape_of(x) != (0,)]
    if not parts:
        return tensors[0]
    return op.build.concat([op.tensor(x, op.dtype) for x in parts], dim)


@translates("stack")
def stack(op: Call, tensors: Sequence[SSAValue], dim: int) -> SSAValue:
    return op.build.stack([op.tensor(x, op.dtype) for x in tensors], dim)


# Padding and masking.

_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@translates("pad")
def pad(
    op: Call, x: SSAValue, amounts: Sequence[Integer], mode: str, value: Scalar | None = None
) -> SSAValue:
    """Pad the last axes. The amounts come in pairs, from the last axis backwards."""
    build = op.build
    for position, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        (along,) = build.axes_at(x, [-1 - position])
        if mode == "constant":
            x = padding.pad_constant(build, x, along, before, after, op.tensor(value or 0, op.dtype))
        elif mode == "circular":
            x = padding.pad_by_mode(build, x, along, before, after, "wrap")
        else:
            x = _pad_then_cut(op, x, along, before, after, _PAD_MODES[mode])
    return x


def _pad_then_cut(op: Call, x: SSAValue, along: str, before: Integer, after: Integer, mode: str) -> SSAValue:
    """Pad an axis with its own elements, which may be ones that a negative amount cuts off."""
    build = op.build
    amounts = [build.evaluator.expr(n) for n in (before, after)]
    added = [where(n > 0, n, 0).value for n in amounts]
    removed = [where(n < 0, n, 0).value for n in amounts]
    padded = padding.pad_by_mode(build, x, along, added[0], added[1], mode)
    return padding.pad_constant(build, padded, along, removed[0], removed[1], op.tensor(0, op.dtype))


@translates("constant_pad_nd")
def constant_pad(op: Call, x: SSAValue, amounts: Sequence[Integer], value: Scalar) -> SSAValue:
    return pad(op, x, amounts, "constant", value)


@translates(*(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)))
def pad_with_own_elements(op: Call, x: SSAValue, amounts: Sequence[Integer]) -> SSAValue:
    return pad(op, x, amounts, "reflect" if op.name.startswith("reflection") else "replicate")


@translates(*(f"{kind}_pad{rank}d_backward" for kind in ("reflection", "replication") for rank in (1, 2, 3)))
def pad_backward(op: Call, grad: SSAValue, x: SSAValue, amounts: Sequence[Integer]) -> SSAValue:
    return vjp(op.build, lambda value: pad_with_own_elements(op, value, amounts), x, grad)


@translates("tril", "triu")
def triangle(op: Call, x: SSAValue, diagonal: Integer) -> Any:
    if len(shape_of(x)) < 2:
        raise Invalid("takes matrices")
    numbers = op.build.expr(diagonal_numbers(op.build, *shape_of(x)[-2:]))
    limit = op.tensor(diagonal, I64)
    return where(numbers <= limit if op.name == "tril" else numbers >= limit, x, 0)


@translates("pixel_shuffle")
def pixel_shuffle(op: Call, x: SSAValue, factor: Integer) -> SSAValue:
    *batch, channels, height, width = shape_of(x)
    images = op.build.reshape(x, [product(batch), channels, height, width])
    y = rearranging.depth_to_space(op.build, images, as_static(factor), "NCHW", "CRS")
    return op.build.reshape(y, [*batch, *shape_of(y)[1:]])
