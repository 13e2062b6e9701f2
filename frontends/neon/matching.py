"""The axes that layers make for `nout`. Nobody named them, so each stands for any axis of its length."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count

import ngraph as ng
from ngraph.graph.axes import Axes, Axis
from ngraph.graph.nodes import Op

_PREFIX = "nout_"
_numbers = count()


def fresh_axis(length: int | None = None) -> Axis:
    return Axis(length, f"{_PREFIX}{next(_numbers)}")


def is_fresh(axis: Axis) -> bool:
    return axis.name.startswith(_PREFIX)


def pairing(given: Axes, wanted: Axes) -> dict[Axis, Axis] | None:
    """What to rename to turn the given axes into the wanted ones, or None if they do not match."""
    if len(given) != len(wanted):
        return None
    renames = dict(zip(given - wanted, wanted - given, strict=True))
    pairs = [(axis, wanted[wanted.index(renames.get(axis, axis))]) for axis in given]
    fits = all(len({a.length, b.length} - {None}) < 2 for a, b in pairs)
    return renames if fits and all(is_fresh(a) or is_fresh(b) for a, b in renames.items()) else None


def renamed(x: Op, renames: Mapping[Axis, Axis]) -> Op:
    return ng.map_roles(x, renames) if renames else x


def inverse(renames: Mapping[Axis, Axis]) -> dict[Axis, Axis]:
    return {new: old for old, new in renames.items()}


def primed(x: Op, axes: Axes) -> Op:
    """With a prime on each of the axes that it has, so that a weight can map an axis to itself."""
    return renamed(x, {axis: Axis(name=f"{axis.name}'") for axis in x.axes & axes})
