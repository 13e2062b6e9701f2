"""Unfolding a sliding window (im2col) and its transpose, folding (col2im), both built from views.

Cut the axis into *runs* of `stride` elements, and call an element's position in its run its *phase*. Under a
stride of s, tap `s*j + p` at window position q then meets phase p of run `q + j`. So windows that do not
overlap are just a split, and those that do are a shear along the runs.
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


def _shear(build: AxesBuilder, x: SSAValue, rows: Axis, along: str, count: Length) -> SSAValue:
    """Build `y[r, i] = x[r, i + r]` for `count` values of i, by reading x as if its rows were one longer."""
    # A single row needs no shift, and callers give it exactly `count` elements.
    if rows.length == 1:
        return x
    longer_rows = {rows.name: rows.length, along: type_of(x).lengths[along] + 1}
    flat = build.merge(x, [rows.name, along], along)
    flat = build.pad(flat, along, 0, rows.length, 0)
    sheared = build.split(flat, along, longer_rows)
    return build.slice(sheared, along, 0, count)


def _shorter_first(window: Window, positions: Length) -> list[Axis]:
    """Return the axis of j, the runs that the window spans, and that of q, its positions, shorter first.

    Only `q + j` matters, so either can be the rows of the shear. The shorter one needs less padding.
    """
    spanned_runs = Axis(window.taps.name, ceildiv(window.span, window.stride))
    both = [spanned_runs, Axis(window.along, positions)]
    # A static length counts as shorter than any dynamic one.
    return sorted(both, key=lambda axis: (not isinstance(axis.length, int), size_hint(axis.length)))


def unfold(build: AxesBuilder, x: SSAValue, window: Window, fill: float) -> SSAValue:
    """Build x as a window sees it: the window's axis counts its positions, and a new axis its taps.

    Padding has the value `fill`.
    """
    along = window.along
    taps = window.taps.name
    short, long = _shorter_first(window, window.positions(type_of(x).lengths[along]))
    run_count = short.length + long.length - 1
    phase = fresh_name("phase", [*type_of(x).names, taps])

    # Pad x, and cut it into whole runs.
    x = build.pad(x, along, window.before, window.after, fill)
    # `embed` cuts x, or extends it with zeros, to this length. No tap meets those zeros.
    x = build.embed(x, along, 0, run_count * window.stride)
    x = build.split(x, along, {long.name: run_count, phase: window.stride})

    # Repeat the runs in every row, and shear the rows, so that [q, j] holds run `q + j`.
    x = build.broadcast(x, {short.name: short.length} | type_of(x).lengths)
    x = _shear(build, x, short, long.name, long.length)

    # Join j and the phase into an offset in the window, and keep the offsets that are taps.
    x = build.merge(x, [taps, phase], taps)
    return build.slice(x, taps, 0, window.taps.length, window.dilation)


def fold(build: AxesBuilder, x: SSAValue, window: Window, length: Length) -> SSAValue:
    """Build the transpose of unfolding: for each of `length` elements, the sum of the taps that meet it."""
    along = window.along
    taps = window.taps.name
    phase = fresh_name("phase", type_of(x).names)
    short, long = _shorter_first(window, type_of(x).lengths[along])

    # Spread the taps to their offsets in the window, and cut those into whole runs.
    spanned_runs = ceildiv(window.span, window.stride)
    x = build.dilate(x, taps, window.dilation)
    x = build.embed(x, taps, 0, spanned_runs * window.stride)
    x = build.split(x, taps, {taps: spanned_runs, phase: window.stride})

    # Sum all the [q, j] that have the same `q + j`. A flip and a shear line them up in columns.
    overlap = short.length - 1
    if overlap == 0:
        # A split into no parts drops an axis of length 1.
        x = build.split(x, short.name, {})
    else:
        x = build.flip(x, short.name)
        x = build.pad(x, long.name, overlap, overlap, 0)
        x = _shear(build, x, short, long.name, long.length + overlap)
        x = build.reduce("sum", x, [short.name])

    # Join the runs, and cut off the padding.
    x = build.merge(x, [long.name, phase], along)
    return build.embed(x, along, -window.before, length)
