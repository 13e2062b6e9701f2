"""Plain-data summaries of an entry function after memory planning: its launches, buffers and result shapes.

`entry_info` reads them off the IR. They hold no xDSL, so the disk cache can store them.
"""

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
"""The number of distinct sets of input lengths for which the results' shapes are cached."""

ReadArena = Callable[[int, int, list[int], DType], Array]
"""A function that copies a tensor out of an arena, given the arena's number, an offset, shape and dtype."""


@dataclass(frozen=True)
class Footprint:
    """The launches and the working memory of an entry function, from which its `Stats` are computed."""

    launches: int
    copies: int
    """The number of launches that only move data."""
    arena_bytes: Length
    """The total size of all the arenas."""
    buffers: list[tuple[Length, int, int]]
    """Each buffer's size in bytes, and the first and the last step of its live range."""
    weight_bytes: int

    def stats(self, lengths: Mapping[str, int]) -> Stats:
        change_at: Counter[int] = Counter()
        for size, first, last in self.buffers:
            nbytes = max(evaluate(size, lengths), 0)  # A size may be negative in a body that did not run.
            change_at[first] += nbytes
            change_at[last + 1] -= nbytes
        live_bytes = accumulate(change_at[step] for step in sorted(change_at))
        arena_bytes = evaluate(self.arena_bytes, lengths)
        peak = max(live_bytes, default=0)
        return Stats(self.launches, self.copies, arena_bytes, peak, weight_bytes=self.weight_bytes)


@dataclass(frozen=True)
class ArenaResult:
    """A result with a data-dependent shape, which the caller cannot allocate, and so finds in an arena."""

    position: int
    """The result's position among all the program's outputs."""
    shape: tuple[Length, ...]
    dtype: DType
    arena: int
    offset: Length


@dataclass(frozen=True)
class Sizes:
    """The memory that a call needs, in terms of the symbols that stand for its dynamic dimensions."""

    symbols: list[str]
    shapes: list[tuple[Length, ...]]
    """The shapes of the results that the caller allocates."""
    dtypes: list[DType]
    arena_bytes: Length
    """The size of the first arena, which is known before the call."""
    tensors: dict[Length, str]
    """A description of an intermediate tensor of each number of elements, for error messages."""
    arena_results: list[ArenaResult]
    is_arena_on_host: bool = True
    """Whether the arena counts against the host's memory. A GPU itself refuses what it cannot hold."""

    @cached_property
    def at(self) -> Callable[[tuple[int, ...]], tuple[list[list[int]], int]]:
        """A memoized function from the symbols' values to the results' shapes and the arena's bytes."""
        copy = replace(self)  # Caching a method of `self` on `self` would make a reference cycle.
        return lru_cache(CACHED_SHAPES)(copy._evaluate)

    def insert_arena_results(self, outputs: list[Array], lengths: Mapping[str, int], read: ReadArena) -> None:
        """Copy each arena result to its place in `outputs`. `lengths` has the data-dependent ones too."""
        for result in self.arena_results:
            shape = [evaluate(length, lengths) for length in result.shape]
            offset = evaluate(result.offset, lengths)
            outputs.insert(result.position, read(result.arena, offset, shape, result.dtype))

    def _evaluate(self, values: Sequence[int]) -> tuple[list[list[int]], int]:
        """Return the results' shapes and the arena's bytes, or raise if the call would be too large."""
        lengths = dict(zip(self.symbols, values, strict=True))
        # Beyond these two limits, the 64-bit index arithmetic of generated code could overflow.
        if max(values, default=0) > MAX_SYMBOL:  # Only an empty input can be so long.
            raise CheckFailed(f"an input's dynamic dimension is above the limit of {MAX_SYMBOL:,}")
        if any(evaluate(size, lengths) > MAX_ELEMENTS for size in (*self.tensors, self.arena_bytes)):
            raise MemoryError(f"it has over {MAX_ELEMENTS:,} elements{self._largest_tensor_hint(lengths)}")
        # A negative length is reported by the call's own checks.
        shapes = [[max(evaluate(length, lengths), 0) for length in shape] for shape in self.shapes]
        arena_bytes = max(evaluate(self.arena_bytes, lengths), 0)
        host_bytes = sum(
            math.prod(shape) * dtype.itemsize for shape, dtype in zip(shapes, self.dtypes, strict=True)
        )
        if self.is_arena_on_host:
            host_bytes += arena_bytes
        if host_bytes > memory_limit():  # The hint is only worth computing for an error.
            require_memory(host_bytes, self._largest_tensor_hint(lengths))
        return shapes, arena_bytes

    def _largest_tensor_hint(self, lengths: Mapping[str, int]) -> str:
        """Return a sentence that names the largest tensor, to end an error message with."""
        if not self.tensors:
            return ""
        largest = max(self.tensors, key=lambda size: evaluate(size, lengths))
        return f". The largest tensor is {self.tensors[largest]}"
