"""Packing buffers, each a size held for a span of time, into as little memory as can be found quickly.

The best packing is NP-hard to find. This fills the lowest stretch of a skyline with the buffer of the
highest rank that fits in it, and tries other ranks until one comes close to the peak of live memory.
"""

import heapq
import random
from collections.abc import Iterator

import numpy as np

from ngraph.support.dtypes import Array

CLOSE_ENOUGH = 1.01
PLACEMENTS = 10_000
"""The budget for all the tries together. The first is made whatever it costs."""
MAX_TRIES = 60


def stacking_order(starts: Array, ends: Array, sizes: Array) -> list[int]:
    """From the bottom up. A buffer lives from its start until before its end, and the starts are sorted."""
    if not len(sizes):
        return []
    changes = np.bincount(starts, sizes, ends.max() + 1) - np.bincount(ends, sizes, ends.max() + 1)
    peak = changes.cumsum().max()
    best: tuple[float, list[int]] = np.inf, []
    tries = min(max(PLACEMENTS // len(sizes), 1), MAX_TRIES)
    for _, ranks in zip(range(tries), _rankings(ends - starts, sizes), strict=False):
        best = min(best, _fill(starts, ends, sizes, ranks))
        if best[0] <= CLOSE_ENOUGH * peak:
            break
    return best[1]


def _rankings(spans: Array, sizes: Array) -> Iterator[Array]:
    yield spans + sizes / (sizes.max() + 1)
    yield spans * sizes
    yield sizes + spans / (spans.max() + 1)
    dice = random.Random(0)  # Python promises this sequence for every version.
    while True:
        base = spans * sizes if dice.random() < 0.5 else spans
        yield base * np.array([1 + 3 * dice.random() for _ in sizes])


def _fill(starts: Array, ends: Array, sizes: Array, ranks: Array) -> tuple[float, list[int]]:
    """The height that the buffers reach, and the order in which they were placed."""
    ranks, order, top = ranks.copy(), list[int](), 0.0
    horizon = int(ends.max())
    born_from = starts.searchsorted(np.arange(horizon + 1)).tolist()
    # The skyline is stretches of one height, found by either end. The queue may hold stale ones.
    ahead: dict[int, tuple[int, float]] = {}
    behind: dict[int, int] = {}
    queue: list[tuple[float, int, int]] = []

    def take(start: int) -> int:
        end, _ = ahead.pop(start)
        del behind[end]
        return end

    def lay(start: int, end: int, height: float) -> None:
        if start in behind and ahead[behind[start]][1] == height:
            take(start := behind[start])
        if end in ahead and ahead[end][1] == height:
            end = take(end)
        ahead[start], behind[end] = (end, height), start
        heapq.heappush(queue, (height, start, end))

    lay(0, horizon, 0)
    while len(order) < len(sizes):
        height, start, end = heapq.heappop(queue)
        if ahead.get(start) != (end, height):
            continue
        take(start)
        born = slice(born_from[start], born_from[end])
        fitting = ranks[born] * (ends[born] <= end)
        if len(fitting) and fitting[choice := int(fitting.argmax())]:
            order.append(buffer := born.start + choice)
            ranks[buffer], raised = 0, height + float(sizes[buffer])
            first, last, top = int(starts[buffer]), int(ends[buffer]), max(top, raised)
            for stretch in ((first, last, raised), (start, first, height), (last, end, height)):
                if stretch[0] < stretch[1]:
                    lay(*stretch)
        else:  # Nothing fits, so it is given up to the lower of its neighbours.
            lay(start, end, min(ahead[at][1] for at in (behind.get(start), end) if at in ahead))
    return top, order
