"""Packs buffers, each with a size and a live range, into as little memory as can be found quickly.

The best packing is NP-hard to find, so this is the best-fit skyline heuristic. With time running across and
addresses upwards, the skyline is the top of the buffers placed so far. Its lowest segment is filled with the
highest-ranked buffer whose live range fits in it. Other rankings are tried until the height comes close to
the peak of live memory, which no packing can beat.
"""

import heapq
import random
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from ngraph.support.dtypes import Array

CLOSE_ENOUGH = 1.01
"""The ratio of a packing's height to the peak of live memory at which the search stops."""
MAX_PLACEMENTS = 10_000
"""The budget of buffers to place, over all the tries. The first try is made whatever it costs."""
MAX_TRIES = 60
MAX_NOISE = 3
"""The most that a random ranking adds to a buffer's rank, as a multiple of that rank."""


class _Packing(NamedTuple):
    """The outcome of one try. The lowest sorts first."""

    height: float
    order: list[int]


def stacking_order(starts: Array, ends: Array, sizes: Array) -> list[int]:
    """Return the buffers' numbers in an order that, stacked from the bottom up, takes little memory.

    Buffer i is live during `range(starts[i], ends[i])`. The starts must be sorted, and the sizes positive.
    """
    if not len(sizes):
        return []
    peak = _peak_live_size(starts, ends, sizes)
    tries = min(max(MAX_PLACEMENTS // len(sizes), 1), MAX_TRIES)
    best = _Packing(np.inf, [])
    for ranks in islice(_rankings(ends - starts, sizes), tries):
        best = min(best, _pack(starts, ends, sizes, ranks))
        if best.height <= CLOSE_ENOUGH * peak:
            break
    return best.order


def _peak_live_size(starts: Array, ends: Array, sizes: Array) -> float:
    times = ends.max() + 1
    allocated = np.bincount(starts, weights=sizes, minlength=times)
    freed = np.bincount(ends, weights=sizes, minlength=times)
    return float((allocated - freed).cumsum().max())


def _rankings(durations: Array, sizes: Array) -> Iterator[Array]:
    """Yield ways to rank the buffers without end: three fixed ones, and then random variations."""
    yield durations + sizes / (sizes.max() + 1)  # The longest-lived go first, with size to break ties.
    yield durations * sizes
    yield sizes + durations / (durations.max() + 1)  # The largest go first, with duration to break ties.
    generator = random.Random(0)  # Python promises the same sequence in every version.
    while True:
        ranks = durations * sizes if generator.random() < 0.5 else durations
        yield ranks * np.array([1 + MAX_NOISE * generator.random() for _ in sizes])


class _Segment(NamedTuple):
    """A level stretch of the skyline, over `range(start, end)` in time. The lowest sorts first."""

    height: float
    start: int
    end: int


class _Skyline:
    """The segments that make up a skyline. Neighbours of equal height are always merged."""

    def __init__(self, end: int) -> None:
        self._by_start: dict[int, _Segment] = {}
        self._by_end: dict[int, _Segment] = {}
        self._heap: list[_Segment] = []
        """All the segments by height, along with stale ones that have since been removed."""
        self.add(0, 0, end)

    def add(self, height: float, start: int, end: int) -> None:
        """Fill a gap in the skyline with a segment, unless that is empty."""
        if start == end:
            return
        before = self._by_end.get(start)
        if before and before.height == height:
            self._remove(before)
            start = before.start
        after = self._by_start.get(end)
        if after and after.height == height:
            self._remove(after)
            end = after.end
        segment = _Segment(height, start, end)
        self._by_start[start] = segment
        self._by_end[end] = segment
        heapq.heappush(self._heap, segment)

    def pop_lowest(self) -> _Segment:
        """Remove and return the lowest segment, which leaves a gap for the caller to fill."""
        while True:
            segment = heapq.heappop(self._heap)
            if self._by_start.get(segment.start) == segment:
                self._remove(segment)
                return segment

    def lower_neighbour_height(self, gap: _Segment) -> float:
        neighbours = (self._by_end.get(gap.start), self._by_start.get(gap.end))
        return min(neighbour.height for neighbour in neighbours if neighbour)

    def _remove(self, segment: _Segment) -> None:
        del self._by_start[segment.start]
        del self._by_end[segment.end]


def _pack(starts: Array, ends: Array, sizes: Array, ranks: Array) -> _Packing:
    """Place every buffer on a skyline, preferring those of higher rank. The ranks must be positive."""
    ranks = ranks.copy()  # A buffer's rank becomes 0 once it is placed.
    end_of_time = int(ends.max())
    # The buffers that start during `range(a, b)` are numbered from `first_from[a]` to before `first_from[b]`.
    first_from = starts.searchsorted(np.arange(end_of_time + 1)).tolist()
    skyline = _Skyline(end_of_time)
    order: list[int] = []
    height = 0.0

    while len(order) < len(sizes):
        gap = skyline.pop_lowest()
        candidates = slice(first_from[gap.start], first_from[gap.end])
        fitting_ranks = np.where(ends[candidates] <= gap.end, ranks[candidates], 0)
        if not fitting_ranks.any():
            # Nothing fits here, so waste the space up to the lower neighbour, and merge with that.
            skyline.add(skyline.lower_neighbour_height(gap), gap.start, gap.end)
            continue

        buffer = candidates.start + int(fitting_ranks.argmax())
        order.append(buffer)
        ranks[buffer] = 0
        start = int(starts[buffer])
        end = int(ends[buffer])
        top = gap.height + float(sizes[buffer])
        height = max(height, top)
        skyline.add(top, start, end)
        skyline.add(gap.height, gap.start, start)
        skyline.add(gap.height, end, gap.end)
    return _Packing(height, order)
