"""Which windows of a contraction Winograd can take, and how many outputs a patch should have along each."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import ceildiv, product, size_hint, substitute, variable
from ngraph.support.targets import Target
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.cpu.tile import register_tile
from ngraph.transforms.kernels.cpu.winograd.matrices import POINTS

MEMORY_BYTES = 4
"""In a cycle, for each thread that streams weights. A whole model's seldom fit in cache."""
CACHE_BYTES = 12
"""Likewise, for what one kernel leaves to the next."""
MIX_CYCLES = 5
"""For each vector that a transform gives or takes."""
LAUNCH_CYCLES = 10_000
MUST_GAIN = 0.85
"""Less is not worth the larger weights, the rounding and the time to compile."""


class Slide(NamedTuple):
    """An axis of the kernel, and one of its sum, that move the image alike."""

    position: str
    tap: str
    outputs: int = 1


def slides(contraction: Contraction) -> list[Slide]:
    """Those of a convolution whose left operand is the image, if they have no stride and few taps."""
    image, filter, stage = contraction.left, contraction.right, contraction.stage
    indices = [*image.read.at.data, *(bound.position for bound in image.bounds)]
    _, rows, _ = contraction.axis_groups()

    def moves_alike(position: str, tap: str) -> bool:
        joined = {position: variable(position) + variable(tap), tap: 0}
        return all(substitute(index, joined) == index for index in indices)

    taps = [name for name, n in stage.axes.data if n in range(2, max(POINTS)) and name in filter.axes]
    found = {position: tap for tap in taps for position in rows if moves_alike(position, tap)}
    return [Slide(*pair) for pair in found.items()] if len(set(found.values())) == len(found) <= 2 else []


def best_patch(contraction: Contraction, target: Target, is_constant: bool) -> list[Slide]:
    """The slides with their outputs, or none if the plain sum is about as fast."""
    if not (found := slides(contraction)):
        return []
    kernel, stage, lanes = contraction.stage.kernel, contraction.stage, target.lanes(contraction.dtype)
    batch, rows, columns = contraction.axis_groups()
    taps = [size_hint(stage.lengths[slide.tap]) for slide in found]
    depth, made = size_hint(stage.volume) // math.prod(taps), _volume(kernel, columns)
    images = _volume(kernel, [name for name in rows if name not in (slide.position for slide in found)])

    def cycles(outputs: tuple[int, ...]) -> float:
        points = math.prod(n + r - 1 for n, r in zip(outputs, taps, strict=True))
        pairs = zip(found, outputs, strict=True)
        patches = images * math.prod(ceildiv(size_hint(kernel.lengths[s.position]), n) for s, n in pairs)
        weights = points * depth * made
        times = (
            register_tile(patches, made, lanes, target).cycles * points * depth,
            4 * weights / MEMORY_BYTES,
        )
        total = max(times) + min(times) / 4
        if max(outputs) == 1:
            return total
        mixed = patches * points * (depth + made) + (0 if is_constant else 2 * weights)
        return (total + mixed * (MIX_CYCLES / lanes + 8 / CACHE_BYTES) + launches) / MUST_GAIN

    if not depth * made * images * _volume(kernel, [slide.position for slide in found]):
        return []
    launches = LAUNCH_CYCLES / max(_volume(kernel, batch), 1)
    choices = itertools.product(*([size - r + 1 for size in POINTS if size > r] for r in taps))
    best = min([(1,) * len(found), *choices], key=cycles)
    return [slide._replace(outputs=n) for slide, n in zip(found, best, strict=True) if n > 1]


def _volume(kernel: kernels.KernelOp, axes: list[str]) -> int:
    return size_hint(product(kernel.lengths[name] for name in axes))
