"""ATen's pools, of any rank, and their gradients. An input may lack its batch axis."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import minimum, where
from ngraph.dialects.symbolic.lengths import Length, maximum, product
from ngraph.dialects.tensor_axes import Expr, Window
from ngraph.frontends.positional import Integer, as_static, convolution, dtype_of, names_of, shape_of
from ngraph.frontends.positional.gradients import vjp, with_gradient_of
from ngraph.frontends.positional.windows import pad_for_ceil_mode, padded_windows, spatial_names
from ngraph.frontends.pytorch.call import Call, per_axis, translates, translates_in_f32
from ngraph.support.dtypes import I64

Sizes = Sequence[Integer]


def of_each_rank(*patterns: str) -> list[str]:
    return [pattern.format(f"{rank}d") for pattern in patterns for rank in (1, 2, 3)]


def spatial_rank(op: Call) -> int:
    """Return the number of spatial axes that an operator's name tells, such as 2 for `max_pool2d`."""
    return int(re.findall(r"(\d)d", op.name)[0])


def _on_images(op: Call, x: SSAValue, pool: Callable[[SSAValue], Sequence[SSAValue | None]]) -> list[Any]:
    """Apply a pool to x with its axes named, and with a batch axis even if it has none."""
    build = op.build
    is_batched = len(shape_of(x)) == spatial_rank(op) + 2
    results = pool(convolution.name_image_axes(build, x if is_batched else build.unsqueeze(x, [0])))
    return [y if is_batched or y is None else build.squeeze(y, [0]) for y in results]


def _windows(op: Call, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> list[Window]:
    rank = spatial_rank(op)
    strides, dilations = ([as_static(n) for n in per_axis(each, rank)] for each in (stride or size, dilation))
    pads = [(pad, pad) for pad in op.shape(per_axis(padding, rank))]
    return padded_windows(op.build, rank, op.shape(per_axis(size, rank)), strides, dilations, pads)


def _in_ceil_mode(windows: Sequence[Window], x: SSAValue) -> list[Window]:
    return [
        pad_for_ceil_mode(window, length) for window, length in zip(windows, shape_of(x)[2:], strict=True)
    ]


@translates(*of_each_rank("max_pool{}", "max_pool{}_with_indices"))
def max_pool(
    op: Call, x: SSAValue, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> Any:
    has_indices = op.name.endswith("with_indices")

    def pool(images: SSAValue) -> list[SSAValue | None]:
        windows = _windows(op, size, stride, padding, dilation)
        if ceil_mode:
            windows = _in_ceil_mode(windows, images)
        y = convolution.reduce_windows(op.build, "max", images, windows)
        needs_indices = has_indices and op.is_used(1)
        return [y, convolution.max_pool_indices(op.build, images, y, windows) if needs_indices else None]

    results = _on_images(op, x, pool)
    return results if has_indices else results[0]


def _scatter_into_planes(
    op: Call, kind: str, values: SSAValue, indices: SSAValue, lengths: Sequence[Length]
) -> SSAValue:
    """Scatter values into zeros, at indices that count through each channel's spatial axes."""
    build = op.build
    leading = shape_of(values)[: -len(lengths)]
    count = product(shape_of(values)[-len(lengths) :])
    updates, positions = (
        build.rename(build.reshape(x, [product(leading), count]), "PI") for x in (values, indices)
    )
    zeros = build.rename(build.full([product(leading), product(lengths)], 0, dtype_of(values)), "PI")
    return build.reshape(build.named.scatter(kind, zeros, updates, {"I": positions}), [*leading, *lengths])


@translates_in_f32(*of_each_rank("max_pool{}_with_indices_backward", "adaptive_max_pool{}_backward"))
def max_pool_backward(op: Call, grad: SSAValue, x: SSAValue, *settings: Any) -> SSAValue:
    return _scatter_into_planes(op, "sum", grad, settings[-1], shape_of(x)[-spatial_rank(op) :])


@translates("max_unpool2d", "max_unpool3d")
def max_unpool(op: Call, x: SSAValue, indices: SSAValue, shape: Sizes, *window: Sizes) -> Expr:
    """Put each value at its index. Where windows overlap and indices repeat, each value gets the gradient."""
    last, total = (_scatter_into_planes(op, kind, x, indices, op.shape(shape)) for kind in ("last", "sum"))
    return with_gradient_of(op.build.expr(last), op.build.expr(total))


@translates_in_f32(*of_each_rank("avg_pool{}"))
def average_pool(
    op: Call,
    x: SSAValue,
    size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Any:
    build = op.build

    def pool(images: SSAValue) -> list[SSAValue]:
        declared = _windows(op, size, stride, padding, [1])
        windows = _in_ceil_mode(declared, images) if ceil_mode else declared
        if divisor is not None:
            return [build.apply("div", convolution.reduce_windows(build, "sum", images, windows), divisor)]
        return [convolution.average_pool(build, images, windows, declared if counts_padding else None)]

    return _on_images(op, x, pool)[0]


@translates_in_f32(*of_each_rank("avg_pool{}_backward"))
def average_pool_backward(op: Call, grad: SSAValue, x: SSAValue, *settings: Any) -> SSAValue:
    return vjp(op.build, lambda value: average_pool(op, value, *settings), x, grad)


# Adaptive pools, whose window i of n over a length L is from `floor(i L / n)` up to `ceil((i + 1) L / n)`.


def _adaptive_taps(op: Call, positions: Axis, taps: str, length: Length) -> tuple[Expr, Expr]:
    """Return each tap's index, and whether it is in its window. One that is not repeats the window's last."""
    named = op.build.named
    size, count = (named.length(n, I64) for n in (length, maximum(positions.length, 1)))
    numbers = named.expr(named.iota(positions, I64))
    last = ((numbers + 1) * size - 1) // count
    is_even = length % maximum(positions.length, 1) == 0
    longest = length // maximum(positions.length, 1) + (0 if is_even else 2)
    indices = numbers * size // count + named.iota(Axis(taps, longest), I64)
    return minimum(indices, last), indices <= last


@translates_in_f32(*of_each_rank("adaptive_avg_pool{}", "_adaptive_avg_pool{}"))
def adaptive_average_pool(op: Call, x: SSAValue, shape: Sizes) -> Any:
    build = op.build
    named = build.named
    rank = spatial_rank(op)
    counts = op.shape(per_axis(shape, rank))
    if set(counts) == {1}:
        return build.reduce("mean", x, range(-rank, 0), True)

    def pool(images: SSAValue) -> list[SSAValue]:
        y = images
        for (along, taps), length, count in zip(
            spatial_names(rank), shape_of(x)[-rank:], counts, strict=True
        ):
            if isinstance(length, int) and isinstance(count, int) and count and length % count == 0:
                y = named.mean(named.split(y, along, {along: count, taps: length // count}), [taps])
                continue
            indices, is_inside = _adaptive_taps(op, Axis(along, count), taps, length)
            terms = where(is_inside, named.gather(y, {along: indices.value}), 0)
            sizes = named.reduce("sum", is_inside.cast(terms.dtype).value, [taps])
            y = (named.expr(named.reduce("sum", terms.value, [taps])) / sizes).value
        return [named.reorder(y, names_of(images))]

    return _on_images(op, x, pool)[0]


@translates_in_f32(*of_each_rank("_adaptive_avg_pool{}_backward"))
def adaptive_average_pool_backward(op: Call, grad: SSAValue, x: SSAValue) -> SSAValue:
    shape = shape_of(grad)[-spatial_rank(op) :]
    return vjp(op.build, lambda value: adaptive_average_pool(op, value, shape), x, grad)


@translates(*of_each_rank("adaptive_max_pool{}"))
def adaptive_max_pool(op: Call, x: SSAValue, shape: Sizes) -> list[SSAValue]:
    build = op.build
    named = build.named
    rank = spatial_rank(op)
    lengths = shape_of(x)[-rank:]

    def pool(images: SSAValue) -> list[SSAValue]:
        indices = {}
        flat_index = named.expr(named.scalar(0, I64))
        for (along, taps), length, count in zip(
            spatial_names(rank), lengths, per_axis(shape, rank), strict=True
        ):
            index, _ = _adaptive_taps(op, Axis(along, op.length(count)), taps, length)
            indices[along] = index.value
            flat_index = flat_index * named.length(length, I64) + index
        all_taps = [taps for _, taps in spatial_names(rank)]
        elements = named.expr(named.gather(images, indices))
        is_largest = (elements == named.reduce("max", elements.value, all_taps)) | (elements != elements)
        candidates = where(is_largest, flat_index, named.length(product(lengths) - 1, I64))
        first = named.reduce("min", candidates.value, all_taps)
        # Reading the maximum at its index gives one element the gradient, even in a tie.
        y = named.gather(named.merge(images, list(indices), "plane"), {"plane": first})
        return [named.reorder(each, names_of(images)) for each in (y, first)]

    return _on_images(op, x, pool)
