"""The transpose of a convolution, built from plain convolutions that multiply no zeros.

Under a stride of s, position `s*q + p` of the padded image meets only the taps `s*j + p`, at position
`q - j` of the result. So each *phase* p is a convolution with every s-th tap, flipped, and the phases
interleave. Phases with the same number of taps are one convolution, in which p is an axis of the filter.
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


def transpose_windows(
    build: AxesBuilder,
    y: SSAValue,
    filter: SSAValue,
    over: Sequence[str],
    windows: Sequence[Window],
    lengths: Mapping[str, Length],
    plain_windows: Sequence[Window] = (),
) -> SSAValue:
    """Apply to y the transpose of a convolution with these windows, whose input has the axes `lengths`.

    Each level of the recursion turns one of `windows` into a window with no stride and no padding, and adds
    that to `plain_windows`. The last level builds the convolution, which also sums over the axes `over`.
    """
    if not windows:
        return build.conv(y, filter, over, plain_windows)
    window, *later_windows = windows
    taps, tap_count = window.taps
    along = window.along
    stride = window.stride
    length = lengths[along]

    def convolve(y: SSAValue, filter: SSAValue, start: Length, count: Length) -> SSAValue:
        """Build `count` positions, from `start`, of the full convolution along this window."""
        plain = Window(Axis(taps, type_of(filter).lengths[taps]), along, dilation=window.dilation)
        # A convolution must have at least one position, but `count` is 0 if the original input is empty.
        # A window that is longer than its padding rules that out, since it had to fit in the padded input.
        # For any other window, at least one position is computed, and the last slice drops the excess.
        needs_an_element = is_nonnegative(window.span - 1 - window.before - window.after)
        computed = count if needs_an_element else maximum(count, 1)
        # A full convolution pads y with `span - 1` zeros. `embed` pads and cuts y to just the part of that
        # which these positions read.
        padded = build.embed(y, along, plain.span - 1 - start, computed + plain.span - 1)
        flipped = build.flip(filter, taps)
        x = transpose_windows(build, padded, flipped, over, later_windows, lengths, [*plain_windows, plain])
        return build.slice(x, along, 0, count)

    before = window.before
    if stride == 1 or window.dilation > 1 or not isinstance(tap_count, int) or not isinstance(before, int):
        # Phases need a stride, static sizes and adjacent taps. Otherwise, zeros go between y's elements.
        return convolve(build.dilate(y, along, stride), filter, before, length)

    # Give the filter an axis of phases, padding its taps to a multiple of the stride.
    phase = fresh_name("phase", [*type_of(y).names, *type_of(filter).names])
    by_phase = build.pad(filter, taps, 0, -tap_count % stride, 0)
    by_phase = build.split(by_phase, taps, {taps: ceildiv(tap_count, stride), phase: stride})

    # The first `long_phases` phases have one tap more than the others. Each group is one convolution.
    short_taps, long_phases = divmod(tap_count, stride)
    groups = [(0, long_phases, short_taps + 1), (long_phases, stride - long_phases, short_taps)]
    # The result starts `before` positions into the padded image: at q = `start`, in phase `skipped`.
    start, skipped = divmod(before, stride)
    parts = []
    for first_phase, phase_count, taps_per_phase in groups:
        if phase_count and taps_per_phase:
            group_filter = build.slice(by_phase, phase, first_phase, phase_count)
            group_filter = build.slice(group_filter, taps, 0, taps_per_phase)
            parts.append(convolve(y, group_filter, start, ceildiv(length + skipped, stride)))

    # Interleave the phases. Those that have no taps, under a stride longer than the window, are zeros.
    x = build.concat(parts, phase) if len(parts) > 1 else parts[0]
    x = build.pad(x, phase, 0, max(stride - tap_count, 0), 0)
    x = build.merge(x, [along, phase], along)
    return build.slice(x, along, skipped, length)
