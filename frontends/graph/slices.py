"""Indexing by integers and slices. A slice of a tensor can be read or assigned to."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import MAX_ELEMENTS, Length, ceildiv, maximum, minimum, symbol
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.base import Requirement
from ngraph.frontends.graph.axes import Axes, AxesLike
from ngraph.frontends.graph.checks import axes_mismatch, find_axis
from ngraph.frontends.graph.inference import infer_op, rename_by_position
from ngraph.frontends.graph.leaves import Tensor, as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Computed, Op, Steps, open_bodies
from ngraph.support.dtypes import I64, kind_of

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture

Index = Length | slice
"""The index for one axis. A position that an op gives is a symbol."""

_WHOLE_AXIS = slice(None)
_INDEX_BOUND = 2 * MAX_ELEMENTS
"""A bound that no axis reaches. Clamping to it leaves a slice's meaning alone, and a bad index bad."""


def _start_count_step(index: Index, length: Length) -> tuple[Length, Length, int]:
    """Resolve an index as Python would, for an axis whose length may be symbolic."""
    if not isinstance(index, slice):
        return (index + length if isinstance(index, int) and index < 0 else index), 1, 1
    step = index.step or 1
    # These are the bounds on a slice's ends. Going backwards, -1 is the stop before the first element.
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamp(end: Length | None, default: Length) -> Length:
        if not isinstance(end, int):  # A symbol is checked, and not clamped.
            return default if end is None else end
        return maximum(end + length, low) if end < 0 else minimum(end, high)

    if step > 0:
        start = clamp(index.start, low)
        distance = clamp(index.stop, high) - start
    else:
        start = clamp(index.start, high)
        distance = start - clamp(index.stop, low)
    return start, maximum(ceildiv(distance, abs(step)), 0), step


def _require_within(build: AxesBuilder, index: Index, name: str, length: Length) -> None:
    """Check the positions that ops give, with a message that names no symbol of ours."""
    message = f"a computed position lies beyond axis '{name}', whose length is {length}"
    ends = [index.start, index.stop] if isinstance(index, slice) else [index + 1]
    for end in ends:
        if end is not None and not isinstance(end, int):
            build.require(Requirement.at_most(end, length, message))


class _Position(Op):
    """An integer op's value as a data-dependent dimension, which `symbol` stands for."""

    def __init__(self, number: Op) -> None:
        super().__init__("position", [number], Axes(), I64)
        self.symbol = symbol(self.name)

    @staticmethod
    def of(number: Op) -> _Position:
        """Return an op's position. All the slices in one body share it, unless it is a tensor's."""
        if as_operand(number).axes or kind_of(number.dtype) not in "iu":
            raise user_error(f"cannot index by {number!r}; give one integer, with no axes, or use ng.gather")
        if isinstance(number, Tensor):  # Each use of a tensor reads it afresh.
            return _Position(number)
        positions = vars(number).setdefault("_positions", {})
        bodies = open_bodies.get()
        if bodies not in positions:
            positions[bodies] = _Position(number)
        return cast(_Position, positions[bodies])

    def _steps(self, capture: Capture) -> Steps:
        number = yield self.args[0]
        build = capture.builder_for(self)
        value = build.cast(number, I64)
        build.measure(value, self.name)
        return value


class Slice(Computed):
    """A part of a tensor, chosen by one index for each axis. Its later arguments give any dynamic bounds."""

    def __init__(
        self, x: Op, indices: Sequence[Index], positions: Sequence[Op], axes: AxesLike | None
    ) -> None:
        self._indices = indices
        # A sliced axis gets a derived length even if that equals x's now, since x's may change later.
        resized = [axis.name for axis, index in zip(x.axes, indices, strict=True) if index != _WHOLE_AXIS]
        inferred = infer_op("slice", [x], self._emit_read, axes, resized)
        super().__init__("slice", [x, *positions], inferred.axes, x.dtype, inferred._emit)

    def _emit_read(self, build: AxesBuilder, x: SSAValue, *positions: SSAValue) -> SSAValue:
        for (name, length), index in zip(type_of(x).data.axes, self._indices, strict=True):
            _require_within(build, index, name, length)
            x = build.slice(x, name, *_start_count_step(index, length))
            if not isinstance(index, slice):
                x = build.split(x, name, {})  # Splitting an axis into no parts drops it.
        return x

    def _emit_write(self, build: AxesBuilder, whole: SSAValue, part: SSAValue) -> SSAValue:
        """Return `whole` with this slice of it replaced by `part`."""
        indexed_axes = list(zip(type_of(whole).data.axes, self._indices, strict=True))
        kept = [axis.name for axis, index in indexed_axes if isinstance(index, slice)]
        part = rename_by_position(build, part, kept)
        slices = {}
        for (name, length), index in indexed_axes:
            if name not in kept:
                part = build.merge(part, [], name)  # Merging no axes makes one of length 1.
            if index != _WHOLE_AXIS:
                start, _, step = _start_count_step(index, length)
                slices[name] = (start, step)
        return build.update_slice(whole, part, slices)


def _clamped_int(index: Any) -> int:
    return max(-_INDEX_BOUND, min(operator.index(index), _INDEX_BOUND))


def _checked_index(index: Any, positions: list[Op]) -> Index:
    """Return an index with a symbol in place of each op, and add those ops' positions to `positions`."""

    def position(n: Any) -> Length:
        if not isinstance(n, Op):
            return _clamped_int(n)
        positions.append(measured := _Position.of(n))
        return measured.symbol

    try:
        if not isinstance(index, slice):
            return position(index)
        start, stop = (None if n is None else position(n) for n in (index.start, index.stop))
        step = None if index.step is None else _clamped_int(index.step)
    except TypeError:
        raise user_error(f"cannot index by {index!r}; use whole numbers and slices, or ng.gather") from None
    if step == 0:
        raise user_error("a slice's step cannot be 0")
    return slice(start, stop, step)


def tensor_slice(x: Any, slices: Sequence[Any], axes: AxesLike | None = None) -> Op:
    """Return a part of x, indexed by position as in `x[...]`.

    slices: an integer or a slice for each axis. An integer drops its axis, and a slice keeps the axis's
        name with a new length. An ellipsis, or the end of the list, stands for whole axes. An integer op
        with no axes may give a position or a bound. One that is negative, or reaches past the axis, fails
        the call.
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
    positions: list[Op] = []
    checked = [_checked_index(index, positions) for index in indices]
    return Slice(x, checked, positions, axes)


def slice_along_axis(x: Any, axis: AxesLike, idx: Any) -> Op:
    """Return x indexed along one axis. An integer `idx` drops the axis, and a slice keeps its name."""
    x = as_operand(x)
    along = find_axis("slice along", x, axis)
    return tensor_slice(x, [idx if each == along else _WHOLE_AXIS for each in x.axes])
