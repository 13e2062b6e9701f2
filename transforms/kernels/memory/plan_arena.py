"""Gives every allocation an offset in one arena, so that tensors that never live together share memory.

Layout level in and out; it plans the allocations that `outline-kernels` made. The stacking order is
chosen at typical lengths, and the offsets are expressions that each call works out. Tensors whose sizes
are known only in mid-call go in a further arena, which the `kernels.measure` that they wait for reserves.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ngraph.dialects import kernels
from ngraph.dialects.attributes import LengthAttr
from ngraph.dialects.functions import ARENA, entries
from ngraph.dialects.kernels.entry import Lifetime
from ngraph.dialects.symbolic.lengths import (
    Length,
    ceildiv,
    from_atom,
    from_terms,
    is_nonnegative,
    maximum,
    size_hint,
    terms,
)
from ngraph.support.dtypes import Array
from ngraph.support.targets import CACHE_LINE
from ngraph.transforms.kernels.memory.interval_packing import stacking_order
from ngraph.transforms.rewriting import LAYOUT, Pass

PAGE_LINES = 4096 // CACHE_LINE
STAGGER = 5
"""Large buffers end this far into a page. Else those of round sizes would meet in one set of the cache."""
STAGGERED_LINES = 2**14


def _lines(alloc: kernels.AllocOp) -> Length:
    """Cache lines are the unit of the whole plan. No atom of the result can be negative."""
    lines = ceildiv(kernels.type_of(alloc.result).nbytes, CACHE_LINE)
    if isinstance(lines, int) and lines >= STAGGERED_LINES:
        return lines + (STAGGER - lines) % PAGE_LINES
    is_plain = all(is_nonnegative(from_atom(atom)) for atoms, _ in terms(lines) for atom in atoms)
    return lines if is_plain else maximum(lines, 0)


def _stack(
    sizes: Sequence[Length], starts: Array, ends: Array, order: Sequence[int]
) -> tuple[list[Length], Length]:
    """Each buffer's offset, above those before it that it meets in time, and the height of the whole.

    A maximum is taken term by term, which keeps it a short polynomial where maxima would nest.
    """
    monomials = list(dict.fromkeys(atoms for size in sizes for atoms, _ in terms(size)))
    columns = {atoms: column for column, atoms in enumerate(monomials)}
    is_huge = sum(abs(coefficient) for size in sizes for _, coefficient in terms(size)) >= 2**63
    heights = np.zeros((len(monomials), ends.max(initial=1)), object if is_huge else np.int64)

    def length(coefficients: Array) -> Length:
        return from_terms(zip(monomials, coefficients.tolist(), strict=True))

    offsets: list[Length] = [0] * len(sizes)
    for buffer in order:
        during = heights[:, starts[buffer] : ends[buffer]]
        top = during.max(axis=1)
        offsets[buffer] = length(top)
        for atoms, coefficient in terms(sizes[buffer]):
            top[columns[atoms]] += coefficient
        np.maximum(during, top[:, None], out=during)
    return offsets, length(heights.max(axis=1))


def _plan(lifetimes: Sequence[Lifetime]) -> LengthAttr:
    """Returns the arena's size."""
    sizes = [_lines(lifetime.alloc) for lifetime in lifetimes]
    # Two buffers meet only if they do when one of them is born, so no other times matter.
    births = np.unique([lifetime.first for lifetime in lifetimes])
    starts = births.searchsorted([lifetime.first for lifetime in lifetimes])
    ends = births.searchsorted([lifetime.last for lifetime in lifetimes], side="right")
    order = stacking_order(starts, ends, np.array([max(size_hint(size), 1) for size in sizes], float))
    offsets, total = _stack(sizes, starts, ends, order)
    for lifetime, offset in zip(lifetimes, offsets, strict=True):
        lifetime.alloc.offset = LengthAttr(offset * CACHE_LINE)
    return LengthAttr(total * CACHE_LINE)


@dataclass(frozen=True)
class PlanArena(Pass):
    name = "plan-arena"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        for function in entries(module):
            owners = kernels.arena_owners(function)
            arenas: dict[kernels.MeasureOp | None, list[Lifetime]] = {None: []}
            for lifetime in kernels.lifetimes(function):
                arenas.setdefault(owners[lifetime.alloc], []).append(lifetime)
            for measure, lifetimes in arenas.items():
                if measure:
                    measure.arena = _plan(lifetimes)
                else:
                    function.attributes[ARENA] = _plan(lifetimes)
