"""Finds the sliding windows of a convolution, and chooses the size of a Winograd patch by a cost model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ngraph.dialects.symbolic.lengths import ceildiv, size_hint, substitute, variable
from ngraph.support.dtypes import F32
from ngraph.support.targets import Target
from ngraph.transforms.kernels.analysis.axes import volume_hint
from ngraph.transforms.kernels.analysis.contractions import Contraction, Operand
from ngraph.transforms.kernels.cpu.register_tiles import best_register_tile
from ngraph.transforms.kernels.cpu.winograd.matrices import POINTS

MAX_WINDOWS = 2
"""The most dimensions that a patch may have."""
MEMORY_BYTES_PER_CYCLE = 4
"""The rate at which each thread streams weights from memory, since a whole model's seldom fit in cache."""
CACHE_BYTES_PER_CYCLE = 12
"""The rate at which each thread moves the data that one kernel leaves in cache for the next."""
UNHIDDEN_SHARE = 0.25
"""The share of the shorter of a matmul's compute time and memory time that the longer does not hide."""
MIX_CYCLES = 5
"""The arithmetic for each vector that a transform gives or takes."""
FILTER_TRANSFORM_WEIGHT = 2
"""How many elements of the other transforms cost as much as one of the filter's, if that is in the call."""
LAUNCH_CYCLES = 10_000
"""The overhead of all the extra kernels."""
MUST_GAIN = 0.85
"""The share of the plain sum's time to beat, which repays Winograd's memory, rounding and compile time."""


class Window(NamedTuple):
    """One dimension of a sliding window: the axes H and R in `image[H + R]`."""

    position: str
    """The kernel's axis along which the window slides."""
    tap: str
    """The summed axis that runs over the filter."""
    outputs: int = 1
    """The number of outputs in a patch along this dimension."""


def find_windows(contraction: Contraction) -> list[Window]:
    """Return the windows with few taps and no stride or dilation, taking the left operand as the image.

    The list is empty if there are too many, or if one tap slides along several axes.
    """
    tap_counts = range(2, max(POINTS))  # The largest patch must have room for two outputs.
    rows = contraction.axis_groups().rows
    tap_of: dict[str, str] = {}
    for tap, length in contraction.stage.axes.data:
        if length not in tap_counts or tap not in contraction.right.axes:
            continue
        for position in rows:
            if _depends_only_on_sum(contraction.left, position, tap):
                tap_of[position] = tap
    if len(tap_of) > MAX_WINDOWS or len(set(tap_of.values())) != len(tap_of):
        return []
    return [Window(position, tap) for position, tap in tap_of.items()]


def _depends_only_on_sum(image: Operand, position: str, tap: str) -> bool:
    """Tell whether an operand's indices and bounds use two axes only as `position + tap`."""
    summed = {position: variable(position) + variable(tap), tap: 0}
    expressions = [*image.read.at.data, *(bound.position for bound in image.bounds)]
    return all(substitute(expression, summed) == expression for expression in expressions)


class _ConvolutionCost:
    """The cost model of one convolution, in cycles for each point of its batch axes."""

    def __init__(
        self, contraction: Contraction, windows: Sequence[Window], target: Target, is_filter_constant: bool
    ) -> None:
        self.target = target
        self.is_filter_constant = is_filter_constant
        self.lanes = target.lanes(contraction.dtype)

        stage = contraction.stage
        kernel = stage.kernel
        batch, rows, columns = contraction.axis_groups()
        position_axes = [window.position for window in windows]
        self.taps = [size_hint(stage.lengths[window.tap]) for window in windows]
        self.output_lengths = [size_hint(kernel.lengths[name]) for name in position_axes]
        self.input_channels = size_hint(stage.volume) // math.prod(self.taps)
        self.output_channels = volume_hint(kernel, columns)
        self.images = volume_hint(kernel, [name for name in rows if name not in position_axes])
        self.launch_cycles = LAUNCH_CYCLES / max(volume_hint(kernel, batch), 1)

    @property
    def is_empty(self) -> bool:
        return 0 in (self.input_channels, self.output_channels, self.images, *self.output_lengths)

    def cycles(self, patch: Sequence[int]) -> float:
        """Return the cost with this many outputs in a patch along each window. All ones is the plain sum."""
        points = math.prod(outputs + taps - 1 for outputs, taps in zip(patch, self.taps, strict=True))
        patches = self.images
        for length, outputs in zip(self.output_lengths, patch, strict=True):
            patches *= ceildiv(length, outputs)
        weights = points * self.input_channels * self.output_channels

        # The matmul's arithmetic mostly overlaps with the streaming of its weights.
        tile = best_register_tile(patches, self.output_channels, self.lanes, self.target)
        compute = tile.cycles * points * self.input_channels
        memory = F32.itemsize * weights / MEMORY_BYTES_PER_CYCLE
        matmul = max(compute, memory) + min(compute, memory) * UNHIDDEN_SHARE
        if max(patch) == 1:
            return matmul

        # Each transformed element takes some arithmetic, and is written once and read once.
        transformed = patches * points * (self.input_channels + self.output_channels)
        if not self.is_filter_constant:
            transformed += FILTER_TRANSFORM_WEIGHT * weights
        per_element = MIX_CYCLES / self.lanes + 2 * F32.itemsize / CACHE_BYTES_PER_CYCLE
        # The division handicaps Winograd, so that it is chosen only if it beats the plain sum by a margin.
        return (matmul + transformed * per_element + self.launch_cycles) / MUST_GAIN


def choose_patch(contraction: Contraction, target: Target, is_filter_constant: bool) -> list[Window]:
    """Return the windows with the best patch size, or an empty list if the plain sum is about as fast."""
    windows = find_windows(contraction)
    if not windows:
        return []
    cost = _ConvolutionCost(contraction, windows, target, is_filter_constant)
    if cost.is_empty:
        return []
    plain_sum = (1,) * len(windows)
    patches = itertools.product(*(_output_counts(taps) for taps in cost.taps))
    best = min([plain_sum, *patches], key=cost.cycles)
    if best == plain_sum:
        return []
    return [window._replace(outputs=outputs) for window, outputs in zip(windows, best, strict=True)]


def _output_counts(taps: int) -> list[int]:
    """Return each number of outputs, above one, for which there are transforms with this many taps."""
    return [inputs - taps + 1 for inputs in POINTS if inputs > taps]
