"""Upsampling by whole factors. It is made of views and arithmetic, so its gradient needs no scatter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import ngraph as ng
from ngraph.frontends.graph.axes import Axes, Axis, FlattenedAxis
from ngraph.frontends.graph.checks import axes_mismatch, checked_int
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import rename_axes
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.graph.promotion import float_type_for
from ngraph.frontends.neon.convolution import SPACE
from ngraph.frontends.neon.layer import Layer
from ngraph.frontends.neon.windows import checked_sizes
from ngraph.support.arguments import is_among
from ngraph.support.dtypes import widened


def _repeat(x: Op, axis: Axis, phase: Axis) -> Op:
    """Repeat each element along `phase`, which goes just inside `axis`."""
    return ng.expand_dims(x, phase, x.axes.index(axis) + 1)


def _neighbours(x: Op, axis: Axis) -> tuple[Op, Op]:
    """Return the elements before and after each one along an axis. At an end, that is the element itself."""
    first = ng.slice_along_axis(x, axis, slice(0, 1))
    last = ng.slice_along_axis(x, axis, slice(-1, None))
    padded = ng.concat_along_axis([first, x, last], axis)
    before = ng.slice_along_axis(padded, axis, slice(None, -2))
    after = ng.slice_along_axis(padded, axis, slice(2, None))
    return ng.cast_axes(before, x.axes), ng.cast_axes(after, x.axes)


def _interpolate(x: Op, axis: Axis, phase: Axis, factor: int) -> Op:
    """Blend each element with its neighbours, for each of the outputs that it covers along `phase`."""
    result_type = float_type_for(x.dtype)
    x = ng.cast(x, widened(result_type))
    # This is the distance from the input's centre to each output's, in inputs.
    offset = (ng.arange(phase, x.dtype) + 0.5) / factor - 0.5
    before, after = _neighbours(x, axis)
    neighbour = ng.where(offset < 0, _repeat(before, axis, phase), _repeat(after, axis, phase))
    blend = _repeat(x, axis, phase) * (1 - abs(offset)) + neighbour * abs(offset)
    return ng.cast(blend, result_type)


class Upsample(Layer):
    """Enlargement by whole factors along the axes D, H and W.

    factors: one number for all of those axes that the input has, a tuple ([[D,] H,] W), or a dict by name.
    mode: "nearest" to repeat each element, or "linear" to interpolate as PyTorch's `align_corners=False`.
    """

    def __init__(self, factors: Any = 2, mode: str = "nearest", *, name: str | None = None) -> None:
        super().__init__(name)
        if not is_among(mode, ("nearest", "linear")):
            raise user_error(f"mode is 'nearest' or 'linear', not {mode!r}")
        self.mode = mode
        self._factors: dict[str, int] | int
        if isinstance(factors, Mapping | Sequence):
            self._factors = checked_sizes(factors, "DHW", "factors")
        else:
            self._factors = checked_int(factors, "factors")

    def __call__(self, x: Op) -> Op:
        """Return x enlarged. The result keeps the names and the order of x's axes."""
        x = as_operand(x)
        for name, factor in self._factors_for(x).items():
            if factor > 1:
                x = self._enlarge(x, name, factor)
        return x

    def _factors_for(self, x: Op) -> dict[str, int]:
        """Return the factor for each axis by name, and refuse an input that lacks one of those axes."""
        remedy = "Name the input's axes with ng.map_roles."
        if isinstance(self._factors, int):
            if not x.axes & SPACE:
                raise axes_mismatch("the input has no axis 'D', 'H' or 'W' to enlarge", {"input": x}, remedy)
            return dict.fromkeys((x.axes & SPACE).names, self._factors)
        for name, factor in self._factors.items():
            if factor > 1 and name not in x.axes.names:
                raise axes_mismatch(f"the input has no axis '{name}' to enlarge", {"input": x}, remedy)
        return self._factors

    def _enlarge(self, x: Op, name: str, factor: int) -> Op:
        (axis,) = x.axes.find_by_name(name)
        phase = Axis(factor)
        y = _repeat(x, axis, phase) if self.mode == "nearest" else _interpolate(x, axis, phase, factor)
        merged = FlattenedAxis(Axes([axis, phase]))
        y = ng.flatten(y, [merged if each == axis else each for each in x.axes])
        return rename_axes(y, {merged: Axis(name=name)})
