"""The transpose of a convolution, as plain convolutions that multiply no zeros.

Under a stride of s, position `s*q + p` of the padded image meets only the taps `s*j + p`, at position
`q - j` of the result. So each phase p is a convolution with every s-th tap, flipped, and the phases
interleave. Those with the same number of taps are one convolution, in which p is an axis of the filter.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis, fresh_name
from ngraph.dialects.symbolic.lengths import Length, ceildiv, is_nonnegative, maximum
from ngraph.dialects.tensor_axes.base import type_of
from ngraph.dialects.tensor_axes.windows import Window

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


def transposed(
    build: AxesBuilder,
    y: SSAValue,
    filter: SSAValue,
    over: Sequence[str],
    windows: Sequence[Window],
    lengths: Mapping[str, Length],
    turned: Sequence[Window] = (),
) -> SSAValue:
    """Takes the windows one by one. `turned` has those of the plain convolution so far."""
    if not windows:
        return build.conv(y, filter, over, turned)
    w, *rest = windows
    (taps, count), length = w.taps, lengths[w.along]

    def slide(y: SSAValue, filter: SSAValue, start: Length, positions: Length) -> SSAValue:
        """`positions` of the full convolution along this window, from `start`."""
        plain = Window(Axis(taps, type_of(filter).lengths[taps]), w.along, dilation=w.dilation)
        # Padding can make a result of an empty image, and a window must still fit on the way back.
        some = positions if is_nonnegative(w.span - 1 - w.before - w.after) else maximum(positions, 1)
        y = build.place(y, w.along, plain.span - 1 - start, some + plain.span - 1)
        x = transposed(build, y, build.flip(filter, taps), over, rest, lengths, [*turned, plain])
        return build.slice(x, w.along, 0, positions)

    if w.stride == 1 or w.dilation > 1 or not isinstance(count, int) or not isinstance(w.before, int):
        return slide(build.dilate(y, w.along, w.stride), filter, w.before, length)

    phase = fresh_name("phase", [*type_of(y).names, *type_of(filter).names])
    (start, skip), (fewer, longer) = divmod(w.before, w.stride), divmod(count, w.stride)
    grid = build.pad(filter, taps, 0, -count % w.stride, 0)
    grid = build.split(grid, taps, {taps: ceildiv(count, w.stride), phase: w.stride})
    parts = [
        slide(
            y,
            build.slice(build.slice(grid, phase, first, phases), taps, 0, each),
            start,
            ceildiv(length + skip, w.stride),
        )
        for first, phases, each in ((0, longer, fewer + 1), (longer, w.stride - longer, fewer))
        if phases and each
    ]
    x = build.concat(parts, phase) if len(parts) > 1 else parts[0]
    x = build.pad(x, phase, 0, max(w.stride - count, 0), 0)  # A stride longer than the window skips some.
    return build.slice(build.merge(x, [w.along, phase], w.along), w.along, skip, length)
