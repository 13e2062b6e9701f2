"""What a planned entry function launches and keeps in memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate

from xdsl.dialects import func

from ngraph.dialects import kernels
from ngraph.dialects.functions import result_names
from ngraph.dialects.tensor_axes import type_of
from ngraph.dialects.tensors import MAX_ELEMENTS
from ngraph.runtime.devices import Stats
from ngraph.runtime.program import Program
from ngraph.support.dtypes import Array, DType
from ngraph.support.lengths import Length, evaluate, names

REMEMBERED_SHAPES = 256

Fetch = Callable[[int, int, list[int], DType], Array]
"""Copies a tensor of some shape and type from a numbered arena, at an offset."""


@dataclass(frozen=True)
class Footprint:
    launches: int
    copies: int
    arena_bytes: Length
    buffers: list[tuple[Length, int, int]]
    """Each one's size, and when it is first and last used."""

    @staticmethod
    def of(function: func.FuncOp) -> Footprint:
        module = function.parent_op()
        assert module is not None
        computing = {
            op.kernel.parent_op().sym_name.data  # type: ignore[union-attr]
            for op in module.walk()
            if isinstance(op, kernels.ApplyOp | kernels.LookupOp)
            or (isinstance(op, kernels.StageOp) and op.results)
        }
        callees = [op.callee.string_value() for op in function.walk() if isinstance(op, kernels.LaunchOp)]
        buffers = [
            (kernels.type_of(a.result).nbytes, first, last) for a, first, last in kernels.lifetimes(function)
        ]
        arenas = [kernels.Interface.of(function).arena_bytes or 0]
        arenas += [op.arena.data for op in kernels.arena_numbers(function) if op and op.arena]
        return Footprint(len(callees), sum(name not in computing for name in callees), sum(arenas), buffers)

    def stats(self, lengths: Mapping[str, int]) -> Stats:
        changes: Counter[int] = Counter()
        for size, first, last in self.buffers:
            held = max(evaluate(size, lengths), 0)  # It may be negative in a body that did not run.
            changes[first] += held
            changes[last + 1] -= held
        peak = max(accumulate(changes[time] for time in sorted(changes)), default=0)
        return Stats(self.launches, self.copies, evaluate(self.arena_bytes, lengths), peak)


class Sizes:
    """The shapes of a call's results and the bytes of its arena, at the values of its symbols."""

    def __init__(self, program: Program, interface: kernels.Interface) -> None:
        sizes = {type_of(result).size for op in program.function.walk() for result in op.results}
        sizes = {size for size in sizes if names(size).issubset(interface.symbols)}
        results = dict(zip(result_names(program.function), program.output_types, strict=False))
        self.dtypes = [results[name].dtype for name in interface.results]
        self.at = lru_cache(REMEMBERED_SHAPES)(partial(_sizes, interface, sizes))
        self._kept = [
            (position, type, interface.kept[name])
            for position, (name, type) in enumerate(results.items())
            if name in interface.kept
        ]

    def add_kept(self, outputs: list[Array], lengths: Mapping[str, int], fetch: Fetch) -> None:
        """Put among the outputs those whose shapes the call had to measure."""
        for position, type, (arena, offset) in self._kept:
            shape = [evaluate(length, lengths) for length in type.shape]
            outputs.insert(position, fetch(arena, evaluate(offset, lengths), shape, type.dtype))


def _sizes(
    interface: kernels.Interface, sizes: Iterable[Length], values: Sequence[int]
) -> tuple[list[list[int]], int]:
    """Also refuses lengths at which the 64-bit index arithmetic of generated code could overflow."""
    lengths = dict(zip(interface.symbols, values, strict=True))
    if any(evaluate(size, lengths) > MAX_ELEMENTS for size in (*sizes, interface.arena_bytes or 0)):
        raise MemoryError
    # A negative length is reported by the call's own checks.
    shapes = [[max(evaluate(n, lengths), 0) for n in type.shape] for type in interface.results.values()]
    return shapes, max(evaluate(interface.arena_bytes or 0, lengths), 0)
