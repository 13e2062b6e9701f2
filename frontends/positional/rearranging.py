"""Moving elements without computing: repeating, mirroring and rolling, and folding blocks into other axes."""

from collections.abc import Sequence
from functools import reduce

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.checking import sequence_lengths
from ngraph.frontends.positional.shapes import Integer, Invalid, fixed, fresh_names, names_of, shape_of, shown
from ngraph.support.dtypes import I64


def unit_axes(build: PositionalBuilder, x: SSAValue) -> list[int]:
    """The positions of those whose length is 1. A free length usually is not."""
    return [i for i, n in enumerate(shape_of(x)) if not build.evaluator.usually(n - 2) and fixed(n) == 1]


def divided(build: PositionalBuilder, length: Length, parts: Length, message: str) -> Length:
    """A quotient that must be whole."""
    build.evaluator.require(parts - 1, message)
    build.evaluator.same(length % parts, 0, message)
    return length // parts


def tile(build: PositionalBuilder, x: SSAValue, repeats: Sequence[Integer]) -> SSAValue:
    named, (copies,) = build.named, fresh_names(1, names_of(x))
    if len(repeats) != len(names_of(x)):
        raise Invalid(f"expected {len(names_of(x))} repeats, but got {shown(repeats)}")
    for name, count in zip(names_of(x), repeats, strict=True):
        if count != 1:
            repeated = named.broadcast(x, type_of(x).lengths | {copies: build.evaluator.length(count)})
            x = named.reorder(named.merge(repeated, [copies, name], name), names_of(x))
    return x


def roll(build: PositionalBuilder, x: SSAValue, axis: int, shift: Integer) -> SSAValue:
    named, known, (along,) = build.named, build.evaluator, build.axes_at(x, [axis])
    length = type_of(x).lengths[along]
    moved = known.length(known.compute("mod", shift, known.maximum(length, 1)))
    parts = [named.slice(x, along, length - moved, moved), named.slice(x, along, 0, length - moved)]
    return named.concat(parts, along)


def flipped(build: PositionalBuilder, x: SSAValue, positions: Sequence[int]) -> SSAValue:
    return reduce(build.named.flip, build.distinct_axes_at(x, positions), x)


def reverse_sequences(
    build: PositionalBuilder, x: SSAValue, lengths: SSAValue, batch_axis: int, time_axis: int
) -> SSAValue:
    """What lies beyond a sequence's length stays where it is."""
    named, f = build.named, build.named.apply
    batch, time = (type_of(x).data.axes[axis] for axis in (batch_axis, time_axis))
    counts, steps = sequence_lengths(build, lengths, batch, time.length), named.iota(time, I64)
    mirrored = f("where", f("less", steps, counts), f("sub", f("sub", counts, 1), steps), steps)
    return named.reorder(named.gather(x, {time.name: mirrored}), names_of(x))


# `layout` orders an image's axes N, C, H and W. `depth` orders the parts of the deeper channels: C, and a
# block's rows R and columns S.


def _image(build: PositionalBuilder, x: SSAValue, size: int, layout: str) -> tuple[SSAValue, str]:
    if len(shape := shape_of(x)) != 4:
        raise Invalid(f"takes a batch, channels, a height and a width, but got the shape {shown(shape)}")
    message = f"the shape {shown(shape)} does not divide into blocks of {size} by {size}"
    build.evaluator.require(size - 1, message)
    return build.rename(x, layout), message


def depth_to_space(build: PositionalBuilder, x: SSAValue, size: int, layout: str, depth: str) -> SSAValue:
    named, (x, message) = build.named, _image(build, x, size, layout)
    channels = divided(build, type_of(x).lengths["C"], size * size, message)
    x = named.split(x, "C", {name: channels if name == "C" else size for name in depth})
    return named.reorder(named.merge(named.merge(x, "HR", "H"), "WS", "W"), layout)


def space_to_depth(build: PositionalBuilder, x: SSAValue, size: int, layout: str, depth: str) -> SSAValue:
    named, (x, message) = build.named, _image(build, x, size, layout)
    for along, inner in zip("HW", "RS", strict=True):
        count = divided(build, type_of(x).lengths[along], size, message)
        x = named.split(x, along, {along: count, inner: size})
    return named.reorder(named.merge(x, depth, "C"), layout)


# The blocks span the axes that follow the batch. A place within a block varies more slowly than the batch.


def space_to_batch(build: PositionalBuilder, x: SSAValue, sizes: Sequence[Length]) -> SSAValue:
    named, names, inner = build.named, names_of(x), fresh_names(len(sizes), names_of(x))
    message = f"the shape {shown(shape_of(x))} does not divide into blocks of {shown(sizes)}"
    for along, within, size in zip(names[1:], inner, sizes, strict=False):
        count = divided(build, type_of(x).lengths[along], size, message)
        x = named.split(x, along, {along: count, within: size})
    return named.reorder(named.merge(x, [*inner, names[0]], names[0]), names)


def batch_to_space(build: PositionalBuilder, x: SSAValue, sizes: Sequence[Length]) -> SSAValue:
    named, names, inner = build.named, names_of(x), fresh_names(len(sizes), names_of(x))
    message = f"a batch of {shape_of(x)[0]} does not divide into blocks of {shown(sizes)}"
    batch = divided(build, shape_of(x)[0], product(sizes), message)
    x = named.split(x, names[0], dict(zip(inner, sizes, strict=True)) | {names[0]: batch})
    for along, within in zip(names[1:], inner, strict=False):
        x = named.merge(x, [along, within], along)
    return named.reorder(x, names)
