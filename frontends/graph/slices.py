"""Indexing by Python integers and slices. A slice of a tensor can be read or assigned to."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import MAX_ELEMENTS, Length, ceildiv, maximum, minimum
from ngraph.dialects.tensor_axes import AxesBuilder, TensorType, type_of
from ngraph.frontends.graph.axes import AxesLike
from ngraph.frontends.graph.checks import axes_mismatch, find_axis
from ngraph.frontends.graph.inference import infer_op, rename_by_position
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Computed, Op
from ngraph.support.dtypes import BOOL

Index = int | slice
"""The index for one axis."""

_WHOLE_AXIS = slice(None)
_INDEX_BOUND = 2 * MAX_ELEMENTS
"""A bound that no axis reaches. Clamping to it leaves a slice's meaning alone, and a bad index bad."""


def _start_count_step(index: Index, length: Length) -> tuple[Length, Length, int]:
    """Resolve an index as Python would, for an axis whose length may be symbolic."""
    if isinstance(index, int):
        start = index + length if index < 0 else index
        return start, 1, 1
    step = index.step or 1
    # These are the bounds on a slice's ends. Going backwards, -1 is the stop before the first element.
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamp(end: int | None, default: Length) -> Length:
        if end is None:
            return default
        return maximum(end + length, low) if end < 0 else minimum(end, high)

    if step > 0:
        start = clamp(index.start, low)
        distance = clamp(index.stop, high) - start
    else:
        start = clamp(index.start, high)
        distance = start - clamp(index.stop, low)
    return start, maximum(ceildiv(distance, abs(step)), 0), step


class Slice(Computed):
    """A part of a tensor, chosen by one index for each axis."""

    def __init__(self, x: Op, indices: Sequence[Index], axes: AxesLike | None) -> None:
        self._indices = indices
        # A sliced axis gets a derived length even if that equals x's now, since x's may change later.
        resized = [axis.name for axis, index in zip(x.axes, indices, strict=True) if index != _WHOLE_AXIS]
        inferred = infer_op("slice", [x], self._emit_read, axes, resized)
        super().__init__("slice", [x], inferred.axes, x.dtype, inferred._emit)

    def _emit_read(self, build: AxesBuilder, x: SSAValue) -> SSAValue:
        for (name, length), index in zip(type_of(x).data.axes, self._indices, strict=True):
            x = build.slice(x, name, *_start_count_step(index, length))
            if isinstance(index, int):
                x = build.split(x, name, {})  # Splitting an axis into no parts drops it.
        return x

    def _emit_write(self, build: AxesBuilder, whole: SSAValue, part: SSAValue) -> SSAValue:
        """Return `whole` with this slice of it replaced by `part`.

        The part, and a mask of its elements, are each spread among zeros to the whole's shape.
        """
        indexed_axes = list(zip(type_of(whole).data.axes, self._indices, strict=True))
        kept = [axis.name for axis, index in indexed_axes if isinstance(index, slice)]

        def spread(x: SSAValue, name: str, length: Length, index: Index) -> SSAValue:
            if name not in kept:
                x = build.merge(x, [], name)  # Merging no axes makes one of length 1.
            start, _, step = _start_count_step(index, length)
            return build.unslice(x, name, start, step, length)

        part = rename_by_position(build, part, kept)
        mask = build.full(True, TensorType.of(type_of(part).lengths, BOOL))
        for (name, length), index in indexed_axes:
            if index != _WHOLE_AXIS:
                part = spread(part, name, length, index)
                mask = spread(mask, name, length, index)
        return build.broadcast(build.apply("where", mask, part, whole), type_of(whole).lengths)


def _clamped_int(index: Any) -> int:
    return max(-_INDEX_BOUND, min(operator.index(index), _INDEX_BOUND))


def _checked_index(index: Any) -> Index:
    try:
        if not isinstance(index, slice):
            return _clamped_int(index)
        fields = (index.start, index.stop, index.step)
        start, stop, step = (None if n is None else _clamped_int(n) for n in fields)
    except TypeError:
        raise user_error(f"cannot index by {index!r}; use whole numbers and slices, or ng.gather") from None
    if step == 0:
        raise user_error("a slice's step cannot be 0")
    return slice(start, stop, step)


def tensor_slice(x: Any, slices: Sequence[Any], axes: AxesLike | None = None) -> Op:
    """Return a part of x, indexed by position as in `x[...]`.

    slices: an integer or a slice for each axis. An integer drops its axis, and a slice keeps the axis's
        name with a new length. An ellipsis, or the end of the list, stands for whole axes.
    axes: new names for the result's axes, by position.
    """
    x = as_operand(x)
    given = list(slices) if np.iterable(slices) else [slices]
    ellipsis_position = next((i for i, index in enumerate(given) if index is Ellipsis), len(given))
    before = given[:ellipsis_position]
    after = given[ellipsis_position + 1 :]
    unindexed = len(x.axes) - len(before) - len(after)
    if unindexed < 0:
        problem = f"cannot index {len(x.axes)} axes by {len(given)} items"
        raise axes_mismatch(problem, {"operand": x}, "Give at most one for each axis.")
    indices = before + [_WHOLE_AXIS] * unindexed + after
    return Slice(x, [_checked_index(index) for index in indices], axes)


def slice_along_axis(x: Any, axis: AxesLike, idx: Any) -> Op:
    """Return x indexed along one axis. An integer `idx` drops the axis, and a slice keeps its name."""
    x = as_operand(x)
    along = find_axis("slice along", x, axis)
    return tensor_slice(x, [idx if each == along else _WHOLE_AXIS for each in x.axes])
