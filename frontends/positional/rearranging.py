"""Ops that only move elements: tiling, flipping and rolling, and moving blocks from one axis to another.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.checking import sequence_lengths
from ngraph.frontends.positional.shapes import (
    Integer,
    Invalid,
    as_static,
    format_shape,
    fresh_names,
    names_of,
    shape_of,
)
from ngraph.support.dtypes import I64


def unit_axes(build: PositionalBuilder, x: SSAValue) -> list[int]:
    """Return the positions of x's axes of length 1.

    A dynamic dimension is assumed to be longer if possible, and is otherwise specialized on.
    """
    return [
        position
        for position, length in enumerate(shape_of(x))
        if not build.evaluator.try_assume(length - 2) and as_static(length) == 1
    ]


def divide_exactly(build: PositionalBuilder, length: Length, divisor: Length, message: str) -> Length:
    """Return a quotient of lengths, and require a positive divisor and no remainder."""
    build.evaluator.require(divisor - 1, message)
    build.evaluator.require_equal(length % divisor, 0, message)
    return length // divisor


def tile(build: PositionalBuilder, x: SSAValue, repeats: Sequence[Integer]) -> SSAValue:
    """Repeat the whole of x along each axis, as NumPy's `tile` does."""
    named = build.named
    names = names_of(x)
    if len(repeats) != len(names):
        raise Invalid(f"expected {len(names)} repeats, but got {format_shape(repeats)}")
    (copy_axis,) = fresh_names(1, names)
    for name, count in zip(names, repeats, strict=True):
        if count != 1:
            copies = named.broadcast(x, type_of(x).lengths | {copy_axis: build.evaluator.length(count)})
            x = named.reorder(named.merge(copies, [copy_axis, name], name), names)
    return x


def roll(build: PositionalBuilder, x: SSAValue, axis: int, shift: Integer) -> SSAValue:
    """Shift x along an axis, wrapping the last elements around to the front."""
    named = build.named
    evaluator = build.evaluator
    (along,) = build.axes_at(x, [axis])
    length = type_of(x).lengths[along]
    wrapped_count = (evaluator.expr(shift) % evaluator.maximum(length, 1)).to_length()
    tail = named.slice(x, along, length - wrapped_count, wrapped_count)
    head = named.slice(x, along, 0, length - wrapped_count)
    return named.concat([tail, head], along)


def flip_axes(build: PositionalBuilder, x: SSAValue, positions: Sequence[int]) -> SSAValue:
    for name in build.distinct_axes_at(x, positions):
        x = build.named.flip(x, name)
    return x


def reverse_sequences(
    build: PositionalBuilder, x: SSAValue, lengths: SSAValue, batch_axis: int, time_axis: int
) -> SSAValue:
    """Reverse each sequence of a batch within its own length. The elements beyond that stay in place."""
    named = build.named
    batch = type_of(x).data.axes[batch_axis]
    time = type_of(x).data.axes[time_axis]
    counts = named.expr(sequence_lengths(build, lengths, batch, time.length))
    steps = named.expr(named.iota(time, I64))
    sources = where(steps < counts, counts - 1 - steps, steps)
    return named.reorder(named.gather(x, {time.name: sources.value}), names_of(x))


# Moving square blocks between an image's pixels and its channels.
#
# `layout` orders the image's axes N, C, H and W, as in "NHWC". `depth_order` orders the factors of the larger
# channel axis: C, and a block's rows R and columns S, as in "RSC".


def _check_image(build: PositionalBuilder, x: SSAValue, size: int, layout: str) -> tuple[SSAValue, str]:
    """Check an image and a block size. Return the image with its axes named, and the error message to use."""
    shape = shape_of(x)
    if len(shape) != 4:
        raise Invalid(
            f"takes a batch, channels, a height and a width, but got the shape {format_shape(shape)}"
        )
    message = f"the shape {format_shape(shape)} does not divide into blocks of {size} by {size}"
    build.evaluator.require(size - 1, message)
    return build.rename(x, layout), message


def depth_to_space(
    build: PositionalBuilder, x: SSAValue, size: int, layout: str, depth_order: str
) -> SSAValue:
    named = build.named
    x, message = _check_image(build, x, size, layout)
    channels = divide_exactly(build, type_of(x).lengths["C"], size * size, message)
    x = named.split(x, "C", {name: channels if name == "C" else size for name in depth_order})
    x = named.merge(x, ["H", "R"], "H")
    x = named.merge(x, ["W", "S"], "W")
    return named.reorder(x, layout)


def space_to_depth(
    build: PositionalBuilder, x: SSAValue, size: int, layout: str, depth_order: str
) -> SSAValue:
    named = build.named
    x, message = _check_image(build, x, size, layout)
    for along, in_block in (("H", "R"), ("W", "S")):
        count = divide_exactly(build, type_of(x).lengths[along], size, message)
        x = named.split(x, along, {along: count, in_block: size})
    return named.reorder(named.merge(x, depth_order, "C"), layout)


# Moving blocks between the axes that follow the batch, one for each of `sizes`, and the batch itself. In the
# larger batch, the position within a block varies more slowly than the original batch index.


def space_to_batch(build: PositionalBuilder, x: SSAValue, sizes: Sequence[Length]) -> SSAValue:
    named = build.named
    names = names_of(x)
    batch_axis, *other_axes = names
    block_axes = fresh_names(len(sizes), names)
    message = f"the shape {format_shape(shape_of(x))} does not divide into blocks of {format_shape(sizes)}"
    for along, in_block, size in zip(other_axes, block_axes, sizes, strict=False):
        count = divide_exactly(build, type_of(x).lengths[along], size, message)
        x = named.split(x, along, {along: count, in_block: size})
    return named.reorder(named.merge(x, [*block_axes, batch_axis], batch_axis), names)


def batch_to_space(build: PositionalBuilder, x: SSAValue, sizes: Sequence[Length]) -> SSAValue:
    named = build.named
    names = names_of(x)
    batch_axis, *other_axes = names
    block_axes = fresh_names(len(sizes), names)
    message = f"a batch of {shape_of(x)[0]} does not divide into blocks of {format_shape(sizes)}"
    batch = divide_exactly(build, shape_of(x)[0], product(sizes), message)
    x = named.split(x, batch_axis, dict(zip(block_axes, sizes, strict=True)) | {batch_axis: batch})
    for along, in_block in zip(other_axes, block_axes, strict=False):
        x = named.merge(x, [along, in_block], along)
    return named.reorder(x, names)
