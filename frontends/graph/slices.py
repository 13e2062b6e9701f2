"""Slices, which can be read and assigned to."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import MAX_ELEMENTS, Length, ceildiv, maximum, minimum
from ngraph.dialects.tensor_axes import AxesBuilder, TensorType, type_of
from ngraph.frontends.graph.axes import AxesLike
from ngraph.frontends.graph.checks import among, inferred, one_axis, unmatched
from ngraph.frontends.graph.leaves import operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Computed, Op
from ngraph.support.dtypes import BOOL

Item = int | slice


def _taken(item: Item, length: Length) -> tuple[Length, Length, int]:
    """The start, count and step, as Python would find them, for a length that may be free."""
    if isinstance(item, int):
        return item + length if item < 0 else item, 1, 1
    step = item.step or 1
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(end: int | None, default: Length) -> Length:
        return default if end is None else maximum(end + length, low) if end < 0 else minimum(end, high)

    start, stop = (
        clamped(item.start, low if step > 0 else high),
        clamped(item.stop, high if step > 0 else low),
    )
    return start, maximum(ceildiv(stop - start if step > 0 else start - stop, abs(step)), 0), step


class Slice(Computed):
    def __init__(self, x: Op, items: Sequence[Item], axes: AxesLike | None) -> None:
        self._items = items
        cut = [axis.name for axis, item in zip(x.axes, items, strict=True) if item != slice(None)]
        model = inferred("slice", [x], self._take, axes, cut)
        super().__init__("slice", [x], model.axes, x.dtype, model._emit)

    def _take(self, build: AxesBuilder, x: SSAValue) -> SSAValue:
        for (name, length), item in zip(type_of(x).data.axes, self._items, strict=True):
            x = build.slice(x, name, *_taken(item, length))
            x = build.split(x, name, {}) if isinstance(item, int) else x
        return x

    def _replaced(self, build: AxesBuilder, whole: SSAValue, part: SSAValue) -> SSAValue:
        """`whole` with this slice of it replaced."""
        pairs = list(zip(type_of(whole).data.axes, self._items, strict=True))
        kept = [axis.name for axis, item in pairs if isinstance(item, slice)]
        part = build.rename(part, dict(zip(type_of(part).names, kept, strict=True)))
        inside = build.full(True, TensorType.of(type_of(part).lengths, BOOL))
        for (name, length), item in pairs:
            if item != slice(None):
                start, _, step = _taken(item, length)
                part, inside = (
                    build.unslice(x if name in kept else build.merge(x, [], name), name, start, step, length)
                    for x in (part, inside)
                )
        return build.broadcast(build.apply("where", inside, part, whole), type_of(whole).lengths)


def _whole(index: Any) -> int:
    """No axis is as long as the bound, so beyond it a slice means the same and an index is as wrong."""
    return max(-2 * MAX_ELEMENTS, min(operator.index(index), 2 * MAX_ELEMENTS))


def _item(item: Any) -> Item:
    try:
        if not isinstance(item, slice):
            return _whole(item)
        start, stop, step = (None if n is None else _whole(n) for n in (item.start, item.stop, item.step))
    except TypeError:
        raise user_error(f"cannot index by {item!r}; use whole numbers and slices, or ng.gather") from None
    if step == 0:
        raise user_error("a slice's step cannot be 0")
    return slice(start, stop, step)


def tensor_slice(x: Any, slices: Sequence[Any], axes: AxesLike | None = None) -> Op:
    """By position. A whole number drops its axis, and a slice keeps the axis's name with a new length."""
    x, given = operand(x), list(slices) if np.iterable(slices) else [slices]
    dots = next((i for i, item in enumerate(given) if item is Ellipsis), len(given))
    before, after = given[:dots], given[dots + 1 :]
    if (spare := len(x.axes) - len(before) - len(after)) < 0:
        raise unmatched(
            f"cannot index {len(x.axes)} axes by {len(given)} items",
            {"operand": x},
            "Give at most one for each axis.",
        )
    return Slice(x, [_item(item) for item in (*before, *[slice(None)] * spare, *after)], axes)


def slice_along_axis(x: Any, axis: AxesLike, idx: Any) -> Op:
    """Index one axis: an integer drops it, and a slice keeps its name."""
    x = operand(x)
    along = one_axis(among("slice along", x, axis))
    return tensor_slice(x, [idx if each == along else slice(None) for each in x.axes])
