"""ONNX's Resize and Upsample, one axis at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, exact_quotient, maximum, minimum, size_hint
from ngraph.dialects.tensor_axes import type_of
from ngraph.frontends.onnx.node import Node, computes
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, names_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.interpolation import (
    Filter,
    gather_index,
    in_range,
    interpolate,
    repeat_elements,
    saturating_cast,
    working_type,
)
from ngraph.support.dtypes import F32, F64, kind_of

_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_CROP = "tf_crop_and_resize"
_LARGEST_DENOMINATOR = 1024
"""Of a scale that is taken to be exact, and not the rounding of some other fraction."""


@dataclass(frozen=True)
class _Change:
    """What happens to one axis. Its scale is `more / fewer`: two f64s, so that a coordinate rounds once."""

    name: str
    old: Length
    new: Length
    more: SSAValue
    fewer: SSAValue
    factor: int | None
    """The scale, if it is known to be whole."""
    region: Sequence[SSAValue]
    is_rounded: bool = False
    """Whether the scale was given as an f32."""


@computes("Resize", "Upsample")
def resize(node: Node) -> SSAValue:
    x, named, dtype = node[0], node.build.named, dtype_of(node[0])
    mode = node.choice("mode", "nearest", "linear", *["cubic"] * _is_modern(node))
    if mode != "nearest" and kind_of(dtype) not in "fiu":
        raise Invalid(f"mode '{mode}' needs numbers, not {dtype}")
    transformation = _transformation(node)
    moves = transformation in (_CROP, "tf_half_pixel_for_nn")
    changes = [change for change in _changes(node) if moves or change.factor != 1]
    outside = []
    # The last axis costs most, since it is read one element at a time. So do it while the tensor is small.
    grows = sum(size_hint(change.new) - size_hint(change.old) for change in changes) > 0
    for change in sorted(changes, key=lambda change: names_of(x).index(change.name), reverse=grows):
        node.build.evaluator.require(maximum(change.old - 1, -change.new), "cannot resize an empty axis")
        if mode == "nearest" and change.factor and _only_repeats(node):
            x = repeat_elements(named, x, change.name, change.factor)
            continue
        at = _coordinates(node, change)
        if transformation == _CROP:
            outside.append(
                named.apply("not", in_range(named.expr(_as_f32(node, at)), 0, change.old - 1).value)
            )
        if mode == "nearest":
            x = named.gather(
                x, {change.name: gather_index(named.expr(_nearest(node, change, at)), change.old).value}
            )
        else:
            x = _filtered(node, named.cast(x, working_type(dtype)), change, at)
        x = named.reorder(x, names_of(node[0]))
    if dtype_of(x) != dtype:
        x = saturating_cast(named.expr(x if kind_of(dtype) == "f" else named.apply("round", x)), dtype).value
    for where in outside:
        fill = saturating_cast(
            named.expr(named.scalar(node.number("extrapolation_value", 0), F64)), dtype
        ).value
        x = named.apply("where", where, fill, x, order=names_of(x))
    return x


def _is_modern(node: Node) -> bool:
    return node.proto.op_type == "Resize" and node.opset >= 11


def _transformation(node: Node) -> str:
    if not _is_modern(node):
        return "asymmetric"
    return node.choice(
        "coordinate_transformation_mode",
        *_CENTRED[: 3 if node.opset >= 19 else 2],
        *("align_corners", "asymmetric", _CROP),
        *["tf_half_pixel_for_nn"] * (node.opset < 13),
    )


def _rounding(node: Node) -> str:
    if not _is_modern(node):
        return "floor"
    return node.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def _only_repeats(node: Node) -> bool:
    """Whether, under a whole scale, the nearest element to position i is `i // scale`."""
    if _transformation(node) in _CENTRED:
        return _rounding(node).startswith("round")
    return _transformation(node) in ("asymmetric", "tf_half_pixel_for_nn") and _rounding(node) == "floor"


# The new lengths.


def _given(node: Node, position: int) -> SSAValue | None:
    """An empty tensor stands for one that is left out."""
    x = node.optional(position)
    return None if x is None or type_of(x).size == 0 else x


def _scalars(node: Node, x: SSAValue | None, count: int, what: str) -> list[SSAValue]:
    if x is None:
        raise Invalid(f"it needs {what}")
    return node.build.unstack(expect_axes(node.build, x, what, [("d0", count)]), 0, count)


def _changes(node: Node) -> list[_Change]:
    build, x = node.build, node[0]
    names = build.distinct_axes_at(x, node.integers("axes", []) or range(len(names_of(x))))
    regions: list[list[SSAValue]] = [[] for _ in names]
    if _transformation(node) == _CROP:
        ends = _scalars(node, _given(node, 1), 2 * len(names), "roi")
        regions = [[build.named.cast(end, F64) for end in ends[i :: len(names)]] for i in range(len(names))]
    scales = _given(node, 2 if _is_modern(node) else 1)
    if node.has("scales"):
        scales = build.constant(np.array(node.numbers("scales"), F32), "scales")
    if _is_modern(node) and (scales is None) == (_given(node, 3) is None):
        raise Invalid("it needs either scales or sizes, and not both")
    if _given(node, 3) is not None:
        return _by_sizes(node, names, regions)
    each = zip(names, _scalars(node, scales, len(names), "scales"), regions, strict=True)
    return [_by_scale(node, *arguments) for arguments in each]


def _by_scale(node: Node, name: str, scale: SSAValue, region: Sequence[SSAValue]) -> _Change:
    named, evaluator, f = node.build.named, node.build.evaluator, node.build.named.apply
    old, is_upsample = type_of(node[0]).lengths[name], node.proto.op_type == "Upsample"
    evaluator.check(
        f(
            "and",
            f("greater_equal", scale, 1) if is_upsample else f("greater", scale, 0),
            f("less", scale, 2**31),
        ),
        f"a scale must be {'at least 1' if is_upsample else 'above 0'}, and below 2^31",
    )
    value = None if region else evaluator.value_of(scale)
    ratio = None if value is None else Fraction(value.item())
    if ratio is not None and ratio.denominator <= _LARGEST_DENOMINATOR:
        new = old * ratio.numerator // ratio.denominator
    else:
        exact = f("mul", named.length(old, F64), named.cast(scale, F64))
        if region:
            exact = f("mul", exact, f("sub", region[1], region[0]))
            evaluator.check(
                in_range(named.expr(exact), 0, 2**53).value,
                "with scales, a region cannot end before it starts",
            )
        new = evaluator.length(evaluator.integers(f("floor", _as_f32(node, exact)))[0])
    factor = ratio.numerator if ratio is not None and ratio.denominator == 1 else None
    return _Change(name, old, new, named.cast(scale, F64), named.scalar(1, F64), factor, region, True)


def _as_f32(node: Node, x: SSAValue) -> SSAValue:
    """Rounded to the precision of a scale, so that 10 times 0.7 is 7. From 2^22 that would lose halves."""
    named = node.build.named
    is_small = named.apply("less", named.apply("abs", x), 2**22)
    return named.apply("where", is_small, named.cast(named.cast(x, F32), F64), x)


def _by_sizes(node: Node, names: Sequence[str], regions: Sequence[Sequence[SSAValue]]) -> list[_Change]:
    named, evaluator, f = node.build.named, node.build.evaluator, node.build.named.apply
    olds = [type_of(node[0]).lengths[name] for name in names]
    news = [
        evaluator.length(evaluator.integers(size)[0]) for size in _scalars(node, node[3], len(names), "sizes")
    ]
    for new in news:
        evaluator.require(new, f"the sizes {format_shape(news)} cannot be negative")
    scales = [(named.length(new, F64), named.length(old, F64)) for new, old in zip(news, olds, strict=True)]
    factors = [*map(exact_quotient, news, olds)]
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy != "stretch":
        extreme, beats = (minimum, "less") if policy == "not_larger" else (maximum, "greater")
        asked = list(zip(news, olds, strict=True))
        news = [reduce(extreme, ((2 * size * old + n) // (2 * n) for size, n in asked)) for old in olds]
        more, fewer = scales[0]
        for a, b in scales[1:]:
            wins = f(beats, f("mul", a, fewer), f("mul", more, b))
            more, fewer = f("where", wins, a, more), f("where", wins, b, fewer)
        scales, factors = [(more, fewer)] * len(names), [None] * len(names)
    return [
        _Change(name, old, new, more, fewer, factor if isinstance(factor, int) else None, region)
        for name, old, new, (more, fewer), factor, region in zip(
            names, olds, news, scales, factors, regions, strict=True
        )
    ]


# The new elements.


def _coordinates(node: Node, change: _Change) -> SSAValue:
    """Where each new position lies on the old axis."""
    named, f, how = node.build.named, node.build.named.apply, _transformation(node)
    at = named.iota(Axis(change.name, change.new), F64)
    new, last = named.length(change.new, F64), named.length(change.old - 1, F64)
    if how in ("align_corners", _CROP):
        at = f("div", f("mul", at, last), named.length(maximum(change.new - 1, 1), F64))
        if how == "align_corners":
            return at
        start, end = change.region
        at = f("where", f("greater", new, 1), at, f("mul", last, 0.5))
        return f("add", f("mul", start, last), f("mul", at, f("sub", end, start)))

    def unscaled(position: SSAValue) -> SSAValue:
        return f("div", f("mul", position, change.fewer), change.more)

    if how == "half_pixel_symmetric":
        return f("add", unscaled(f("sub", f("add", at, 0.5), f("mul", new, 0.5))), f("mul", last, 0.5))
    at = unscaled(at if how == "asymmetric" else f("add", at, 0.5))
    at = f("sub", at, 0.5) if how in _CENTRED else at
    return f("where", f("greater", new, 1), at, 0) if how == "pytorch_half_pixel" else at


def _nearest(node: Node, change: _Change, at: SSAValue) -> SSAValue:
    f, rounding = node.build.named.apply, _rounding(node)
    if rounding.startswith("round"):
        at, rounding = (
            (f("sub", at, 0.5), "ceil") if rounding.endswith("floor") else (f("add", at, 0.5), "floor")
        )
    at = _as_f32(node, at) if change.is_rounded or change.region else at
    if _is_modern(node):
        return f(rounding, at)
    # The old specification does not say. ONNX Runtime rounds up when it shrinks.
    return f("where", f("less", change.more, change.fewer), f("ceil", at), f("floor", at))


def _filtered(node: Node, x: SSAValue, change: _Change, at: SSAValue) -> SSAValue:
    named, evaluator, f = node.build.named, node.build.evaluator, node.build.named.apply
    filter = Filter(node.number("cubic_coeff_a", -0.75) if node.text("mode") == "cubic" else None)
    name, antialias = f"{change.name}_tap", node.flag("antialias") and not change.factor
    if antialias:
        stretch = f("where", f("less", change.more, change.fewer), f("div", change.fewer, change.more), 1)
        stretch = f("min", stretch, named.length(2 * change.old + 1, F64))  # Beyond it the result is empty.
        reach = evaluator.length(evaluator.integers(f("ceil", f("mul", stretch, filter.radius)))[0])
        taps = filter.antialiased_taps(named.expr(at), Axis(name, 2 * reach), stretch)
    else:
        taps = filter.taps(named.expr(at), name)
    if node.flag("exclude_outside"):
        taps = taps.zero_padded(change.old)
    if antialias or node.flag("exclude_outside"):
        taps = taps.normalized()
    # A scale may turn out to be 1, as for a batch, and one image's NaN must not then reach the next.
    return interpolate(named, x, {change.name: taps.masked(taps.weights != 0)})
