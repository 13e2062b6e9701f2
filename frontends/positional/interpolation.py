"""Reading a tensor between its elements, on named axes. Coordinates are floats, with element i at i."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.frontends.positional.shapes import dtype_of, names_of
from ngraph.support.dtypes import F32, F64, I32, I64, DType, kind_of


def working_type(dtype: DType) -> DType:
    """The float in which to interpolate."""
    return dtype if kind_of(dtype) == "f" else F32 if dtype.itemsize <= 2 else F64


def saturated(named: AxesBuilder, x: SSAValue, dtype: DType) -> SSAValue:
    """Cast from the working type. A cubic can overshoot what an integer holds."""
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        top = high if float(high) == high else np.nextafter(float(high), 0)
        x = named.apply("min", named.apply("max", x, float(low)), float(top))
    return named.cast(x, dtype)


def clamped(named: AxesBuilder, at: SSAValue, length: Length) -> SSAValue:
    """Moved into an axis. NaN becomes 0."""
    above = named.apply("where", named.apply("greater", at, 0), at, 0)
    return named.apply("min", above, named.length(length - 1, dtype_of(at)))


def within(named: AxesBuilder, at: SSAValue, first: Length, last: Length) -> SSAValue:
    low, high = (named.length(end, dtype_of(at)) for end in (first, last))
    return named.apply("and", named.apply("greater_equal", at, low), named.apply("less_equal", at, high))


def index(named: AxesBuilder, at: SSAValue, length: Length) -> SSAValue:
    """For a gather, which no coordinate can fail. It is clamped twice, since a float may round the length."""
    whole = named.cast(clamped(named, at, length), I32 if isinstance(length, int) and length < 2**30 else I64)
    return named.apply("min", whole, named.length(length - 1, dtype_of(whole)))


def repeated(named: AxesBuilder, x: SSAValue, along: str, times: Length) -> SSAValue:
    """With each element several times in a row. It is only a view."""
    copies = named.broadcast(x, type_of(x).lengths | {f"{along}_copy": times})
    return named.reorder(named.merge(copies, [along, f"{along}_copy"], along), names_of(x))


@dataclass(frozen=True)
class Taps:
    """The elements of one axis that make up each point. They run along the axis `name`."""

    name: str
    places: SSAValue
    """Whole floats. One outside the axis reads the nearest end."""
    weights: SSAValue
    used: SSAValue | None = None
    """Where this is false the element is left out, even if it is not finite."""

    def only(self, named: AxesBuilder, used: SSAValue) -> Taps:
        return replace(self, used=used if self.used is None else named.apply("and", self.used, used))

    def inside(self, named: AxesBuilder, length: Length) -> Taps:
        """With zeros around the axis."""
        return self.only(named, within(named, self.places, 0, length - 1))

    def normalized(self, named: AxesBuilder) -> Taps:
        """With the weights that are used summing to 1."""
        kept = self.weights if self.used is None else named.apply("where", self.used, self.weights, 0)
        return replace(self, weights=named.apply("div", kept, named.reduce("sum", kept, [self.name])))


@dataclass(frozen=True)
class Filter:
    """Linear, or Keys' cubic with the coefficient `cubic`."""

    cubic: float | None = None

    @property
    def radius(self) -> int:
        return 1 if self.cubic is None else 2

    def taps(self, named: AxesBuilder, at: SSAValue, name: str) -> Taps:
        places = self._around(named, at, Axis(name, 2 * self.radius))
        f = named.apply
        # Unlike `abs`, this has a slope at a whole coordinate, which a learned offset starts from.
        distance = f("where", f("greater", places, at), f("sub", places, at), f("sub", at, places))
        return Taps(name, places, self._weight(named, distance))

    def stretched(self, named: AxesBuilder, at: SSAValue, axis: Axis, stretch: SSAValue) -> Taps:
        """Widened against aliasing. The axis has an even length, of at least `2 * radius * stretch`."""
        f, places = named.apply, self._around(named, at, axis)
        distance = f("min", f("div", f("abs", f("sub", places, at)), stretch), self.radius)
        return Taps(axis.name, places, self._weight(named, distance))

    @staticmethod
    def _around(named: AxesBuilder, at: SSAValue, axis: Axis) -> SSAValue:
        f, dtype = named.apply, dtype_of(at)
        offsets = f("sub", named.iota(axis, dtype), named.length(axis.length // 2 - 1, dtype))
        return f("add", f("floor", at), offsets, order=[axis.name, *names_of(at)])

    def _weight(self, named: AxesBuilder, distance: SSAValue) -> SSAValue:
        f, a = named.apply, self.cubic
        rest = f("sub", 1, distance)
        if a is None:
            return rest
        # In factors, so that the zeros at 1 and 2 are exact.
        near = f("add", f("mul", f("sub", 1, f("mul", distance, a + 2)), distance), 1)
        far = f("mul", f("mul", f("sub", distance, 2), f("sub", distance, 2)), -a)
        return f("mul", rest, f("where", f("less", distance, 1), near, far))


def weighted(
    named: AxesBuilder, x: SSAValue, taps: Mapping[str, Taps], chosen: Mapping[str, SSAValue] | None = None
) -> SSAValue:
    """Each tap's element times its weight. `chosen` has plain indices for further axes."""
    f, lengths = named.apply, type_of(x).lengths
    places = {along: index(named, each.places, lengths[along]) for along, each in taps.items()}
    values = named.gather(x, {**(chosen or {}), **places})
    weights = reduce(partial(f, "mul"), (named.cast(each.weights, dtype_of(x)) for each in taps.values()))
    terms = f("mul", values, weights)
    if used := [each.used for each in taps.values() if each.used is not None]:
        return f("where", reduce(partial(f, "and"), used), terms, 0, order=names_of(terms))
    return terms


def interpolated(named: AxesBuilder, x: SSAValue, taps: Mapping[str, Taps]) -> SSAValue:
    return named.reduce("sum", weighted(named, x, taps), [each.name for each in taps.values()])
