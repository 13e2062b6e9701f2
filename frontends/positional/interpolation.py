"""Sampling a tensor between its elements. Coordinates are floats, with element i at i.

Axes are matched by name here, so expressions must come from `build.named.expr`.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import clip, floor, minimum, where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import AxesBuilder, Expr, type_of
from ngraph.frontends.positional.shapes import dtype_of, names_of
from ngraph.support.dtypes import F32, F64, I32, I64, DType, kind_of

_MAX_I32_LENGTH = 2**30
"""The length from which an axis is indexed in i64. Below it, even a rounded-up limit fits an i32."""


def working_type(dtype: DType) -> DType:
    """Return the float type in which to interpolate a tensor of some type."""
    if kind_of(dtype) == "f":
        return dtype
    # An f32 holds every integer of up to 16 bits exactly.
    return F32 if dtype.itemsize <= 2 else F64


def saturating_cast(x: Expr, dtype: DType) -> Expr:
    """Cast a float, clamping it to an integer type's range, which a cubic filter can overshoot."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        high = float(limits.max)
        if high != limits.max:  # The limit of a 64-bit type was rounded up, out of range.
            high = float(np.nextafter(high, 0))
        x = clip(x, float(limits.min), high)
    return x.cast(dtype)


def clamp_to_axis(at: Expr, length: Length) -> Expr:
    """Clamp coordinates to [0, length - 1]. NaN becomes 0."""
    nonnegative = where(at > 0, at, 0)
    return minimum(nonnegative, at.build.length(length - 1, at.dtype))


def in_range(at: Expr, first: Length, last: Length) -> Expr:
    """Tell where `first <= at <= last`."""
    low = at.build.length(first, at.dtype)
    high = at.build.length(last, at.dtype)
    return (at >= low) & (at <= high)


def gather_index(at: Expr, length: Length) -> Expr:
    """Round coordinates down to integer indices that are always within an axis."""
    dtype = I32 if isinstance(length, int) and length < _MAX_I32_LENGTH else I64
    index = clamp_to_axis(at, length).cast(dtype)
    return minimum(index, at.build.length(length - 1, dtype))  # As a float, the limit may have rounded up.


def repeat_elements(named: AxesBuilder, x: SSAValue, along: str, times: Length) -> SSAValue:
    """Return a view of x with each element along an axis repeated in a row, as NumPy's `repeat` does."""
    copy_axis = f"{along}_copy"
    copies = named.broadcast(x, type_of(x).lengths | {copy_axis: times})
    return named.reorder(named.merge(copies, [along, copy_axis], along), names_of(x))


@dataclass(frozen=True)
class Taps:
    """The elements of one axis that contribute to each sample, and their weights."""

    name: str
    """The axis along which one sample's taps are listed."""
    coordinates: Expr
    """The position of each tap, as a float with no fraction. One outside the axis reads the nearest end."""
    weights: Expr
    mask: Expr | None = None
    """The taps that count, or None for all. Unlike a zero weight, the mask also hides NaN and infinity."""

    def masked(self, mask: Expr) -> Taps:
        """Also leave out the taps at which a mask is false."""
        return replace(self, mask=mask if self.mask is None else self.mask & mask)

    def zero_padded(self, length: Length) -> Taps:
        """Leave out the taps that fall outside an axis, as if it were padded with zeros."""
        return self.masked(in_range(self.coordinates, 0, length - 1))

    def normalized(self) -> Taps:
        """Scale the weights so that those which count add up to 1."""
        weights = self.weights if self.mask is None else where(self.mask, self.weights, 0)
        total = weights.build.reduce("sum", weights.value, [self.name])
        return replace(self, weights=weights / total)


@dataclass(frozen=True)
class Filter:
    """An interpolation kernel: linear, or Keys' cubic with the coefficient `cubic`."""

    cubic: float | None = None

    @property
    def radius(self) -> int:
        return 1 if self.cubic is None else 2

    def taps(self, at: Expr, name: str) -> Taps:
        """Return the taps of samples at some coordinates, listed along a new axis called `name`."""
        coordinates = _neighbours(at, Axis(name, 2 * self.radius))
        # Unlike `abs`, this has a slope at an integer coordinate, which is where a learned offset starts.
        distance = where(coordinates > at, coordinates - at, at - coordinates)
        return Taps(name, coordinates, self._weight(distance))

    def antialiased_taps(self, at: Expr, axis: Axis, stretch: SSAValue) -> Taps:
        """Return the taps of this filter when it is `stretch` times as wide.

        They are listed along `axis`, whose length must be even, and at least `2 * radius * stretch`.
        """
        coordinates = _neighbours(at, axis)
        distance = minimum(abs(coordinates - at) / stretch, self.radius)
        return Taps(axis.name, coordinates, self._weight(distance))

    def _weight(self, distance: Expr) -> Expr:
        """Return the kernel's value at distances from 0 to `radius`."""
        linear = 1 - distance
        if self.cubic is None:
            return linear
        # Both pieces of the cubic are factored, so that its zeros at 1 and 2 are exact.
        near = (1 - distance * (self.cubic + 2)) * distance + 1
        far = (distance - 2) * (distance - 2) * -self.cubic
        return linear * where(distance < 1, near, far)


def _neighbours(at: Expr, axis: Axis) -> Expr:
    """Return the integer coordinates around each of `at`, half on either side, along a new first axis."""
    named = at.build
    offsets = named.expr(named.iota(axis, at.dtype)) - named.length(axis.length // 2 - 1, at.dtype)
    order = [axis.name, *names_of(at.value)]
    return named.expr(named.apply("add", floor(at).value, offsets.value, order=order))


def weighted_taps(
    named: AxesBuilder, x: SSAValue, taps: Mapping[str, Taps], indices: Mapping[str, SSAValue] | None = None
) -> SSAValue:
    """Return each tap's element of x times its weight. `indices` gathers from further axes of x."""
    all_indices = dict(indices or {})
    for along, axis_taps in taps.items():
        all_indices[along] = gather_index(axis_taps.coordinates, type_of(x).lengths[along]).value
    elements = named.expr(named.gather(x, all_indices))
    weights = reduce(operator.mul, (axis_taps.weights.cast(dtype_of(x)) for axis_taps in taps.values()))
    terms: SSAValue = (elements * weights).value
    masks = [axis_taps.mask for axis_taps in taps.values() if axis_taps.mask is not None]
    if not masks:
        return terms
    return named.apply("where", reduce(operator.and_, masks).value, terms, 0, order=names_of(terms))


def interpolate(named: AxesBuilder, x: SSAValue, taps: Mapping[str, Taps]) -> SSAValue:
    """Sample x, given the taps for each axis that is interpolated."""
    tap_axes = [axis_taps.name for axis_taps in taps.values()]
    return named.reduce("sum", weighted_taps(named, x, taps), tap_axes)
