"""A window's taps as an axis of their own, and the transpose of that, both written with views.

Under a stride of s, tap `s*j + p` at position q meets element p of run `q + j`, where a run is s elements.
So windows that do not overlap are a split, and those that do are sheared along the runs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis, fresh_name
from ngraph.dialects.symbolic.lengths import Length, ceildiv, size_hint
from ngraph.dialects.tensor_axes.base import type_of

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder
    from ngraph.dialects.tensor_axes.windows import Window


def _sheared(build: AxesBuilder, x: SSAValue, rows: Axis, along: str, count: Length) -> SSAValue:
    """`x[r, i + r]` for `count` values of i: x read as if its rows were one element longer."""
    if rows.length == 1:
        return x
    longer = dict([rows]) | {along: type_of(x).lengths[along] + 1}
    flat = build.pad(build.merge(x, [rows.name, along], along), along, 0, rows.length, 0)
    return build.slice(build.split(flat, along, longer), along, 0, count)


def _shorter_first(w: Window, positions: Length) -> list[Axis]:
    """Positions and runs of taps count alike. Shearing by the fewer keeps the padding small."""
    both = Axis(w.taps.name, ceildiv(w.span, w.stride)), Axis(w.along, positions)
    return sorted(both, key=lambda axis: (not isinstance(axis.length, int), size_hint(axis.length)))


def unfolded(build: AxesBuilder, x: SSAValue, w: Window, fill: float) -> SSAValue:
    """x as the window sees it: `along` counts its positions, and a new axis its taps."""
    short, long = _shorter_first(w, w.positions(type_of(x).lengths[w.along]))
    runs, phase = short.length + long.length - 1, fresh_name("phase", [*type_of(x).names, w.taps.name])
    x = build.place(build.pad(x, w.along, w.before, w.after, fill), w.along, 0, runs * w.stride)
    x = build.split(x, w.along, {long.name: runs, phase: w.stride})
    x = _sheared(build, build.broadcast(x, dict([short]) | type_of(x).lengths), short, long.name, long.length)
    x = build.merge(x, [w.taps.name, phase], w.taps.name)
    return build.slice(x, w.taps.name, 0, w.taps.length, w.dilation)


def folded(build: AxesBuilder, x: SSAValue, w: Window, length: Length) -> SSAValue:
    """For each of `length` elements along the window's axis, the sum of the taps that meet it."""
    taps, phase = w.taps.name, fresh_name("phase", type_of(x).names)
    short, long = _shorter_first(w, type_of(x).lengths[w.along])
    count, spare = ceildiv(w.span, w.stride), short.length - 1
    x = build.place(build.dilate(x, taps, w.dilation), taps, 0, count * w.stride)
    x = build.split(x, taps, {taps: count, phase: w.stride})
    if spare == 0:
        x = build.split(x, short.name, {})
    else:
        x = build.pad(build.flip(x, short.name), long.name, spare, spare, 0)
        x = build.reduce("sum", _sheared(build, x, short, long.name, long.length + spare), [short.name])
    return build.place(build.merge(x, [long.name, phase], w.along), w.along, -w.before, length)
