"""What a planned entry function launches and keeps in memory, for `Executable.stats`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

from xdsl.dialects import func

from ngraph.dialects import kernels
from ngraph.runtime.devices import Stats
from ngraph.support.lengths import Length, evaluate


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
        arena_bytes = kernels.Interface.of(function).arena_bytes or 0
        return Footprint(len(callees), sum(name not in computing for name in callees), arena_bytes, buffers)

    def stats(self, lengths: Mapping[str, int]) -> Stats:
        changes: Counter[int] = Counter()
        for size, first, last in self.buffers:
            changes[first] += evaluate(size, lengths)
            changes[last + 1] -= evaluate(size, lengths)
        peak = max(accumulate(changes[time] for time in sorted(changes)), default=0)
        return Stats(self.launches, self.copies, evaluate(self.arena_bytes, lengths), peak)
