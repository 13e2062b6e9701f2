"""What a planned entry function launches and keeps in memory."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate

from ngraph.dialects.symbolic.lengths import MAX_ELEMENTS, MAX_SYMBOL, Length, evaluate
from ngraph.runtime.devices import Stats
from ngraph.support.arrays import Array, DType
from ngraph.support.errors import CheckFailed
from ngraph.support.platform.memory_limit import memory_limit, require_memory
from ngraph.support.properties import cached_property

CACHED_SHAPES = 256

Fetch = Callable[[int, int, list[int], DType], Array]
"""Copies a tensor of some shape and type from a numbered arena, at an offset."""


@dataclass(frozen=True)
class Footprint:
    launches: int
    copies: int
    arena_bytes: Length
    buffers: list[tuple[Length, int, int]]
    """Each one's size, and when it is first and last used."""

    def stats(self, lengths: Mapping[str, int]) -> Stats:
        changes: Counter[int] = Counter()
        for size, first, last in self.buffers:
            held = max(evaluate(size, lengths), 0)  # It may be negative in a body that did not run.
            changes[first] += held
            changes[last + 1] -= held
        peak = max(accumulate(changes[time] for time in sorted(changes)), default=0)
        return Stats(self.launches, self.copies, evaluate(self.arena_bytes, lengths), peak)


@dataclass(frozen=True)
class Sizes:
    """The shapes of a call's results and the bytes of its arena, at the values of its symbols."""

    symbols: list[str]
    shapes: list[tuple[Length, ...]]
    dtypes: list[DType]
    arena_bytes: Length
    tensors: dict[Length, str]
    """Those on the way, by their numbers of elements."""
    kept: list[tuple[int, tuple[Length, ...], DType, int, Length]]
    """The results whose shapes the call must measure: each one's position, type, arena and offset."""
    is_on_host: bool = True
    """Whether the arena is. A GPU refuses what it cannot hold."""

    @cached_property
    def at(self) -> Callable[[tuple[int, ...]], tuple[list[list[int]], int]]:
        return lru_cache(CACHED_SHAPES)(replace(self)._at)  # A copy's, so that there is no cycle.

    def add_kept(self, outputs: list[Array], lengths: Mapping[str, int], fetch: Fetch) -> None:
        for position, shape, dtype, arena, offset in self.kept:
            measured = [evaluate(length, lengths) for length in shape]
            outputs.insert(position, fetch(arena, evaluate(offset, lengths), measured, dtype))

    def _at(self, values: Sequence[int]) -> tuple[list[list[int]], int]:
        """Also refuses lengths at which the 64-bit index arithmetic of generated code could overflow."""
        lengths = dict(zip(self.symbols, values, strict=True))
        if max(values, default=0) > MAX_SYMBOL:  # Only an empty input can be so long.
            raise CheckFailed(f"an input's free length is above the limit of {MAX_SYMBOL:,}")
        if any(evaluate(size, lengths) > MAX_ELEMENTS for size in (*self.tensors, self.arena_bytes)):
            raise MemoryError(f"it has over {MAX_ELEMENTS:,} elements{largest(self.tensors, lengths)}")
        # A negative length is reported by the call's own checks.
        shapes = [[max(evaluate(n, lengths), 0) for n in shape] for shape in self.shapes]
        arena = max(evaluate(self.arena_bytes, lengths), 0)
        results = sum(
            math.prod(shape) * dtype.itemsize for shape, dtype in zip(shapes, self.dtypes, strict=True)
        )
        if (needed := results + arena * self.is_on_host) > memory_limit():
            require_memory(needed, largest(self.tensors, lengths))
        return shapes, arena


def largest(tensors: Mapping[Length, str], lengths: Mapping[str, int]) -> str:
    """The end of a message."""
    found = max(tensors, key=lambda size: evaluate(size, lengths), default=None)
    return "" if found is None else f". The largest tensor is {tensors[found]}"
