"""Gives each allocation an offset in one arena, so that buffers which are never live together share memory.

    %a = kernels.alloc                  %a = kernels.alloc at 0
    %b = kernels.alloc      becomes     %b = kernels.alloc at 128       computed from %a
    %c = kernels.alloc                  %c = kernels.alloc at 0         computed from %b, when %a is dead

The order in which buffers are stacked is chosen from their size hints. With dynamic dimensions, the offsets
are expressions that each call evaluates. A buffer with a data-dependent dimension goes in a further arena,
which is reserved by the `kernels.measure` that gives its size.

The input and the output are at the layout level, after `outline-kernels`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ngraph.dialects import kernels
from ngraph.dialects.attributes import LengthAttr
from ngraph.dialects.functions import ARENA, entry_functions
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

LINES_PER_PAGE = 4096 // CACHE_LINE
STAGGER_LINES = 5
"""How far past a whole page a large buffer ends, so that those of round sizes do not share cache sets."""
MIN_STAGGERED_LINES = 2**14
"""The size from which a buffer is padded in that way."""


def _size_in_lines(alloc: kernels.AllocOp) -> Length:
    """Return an allocation's size in cache lines, as a polynomial none of whose variables can be negative."""
    lines = ceildiv(kernels.type_of(alloc.result).nbytes, CACHE_LINE)
    if isinstance(lines, int) and lines >= MIN_STAGGERED_LINES:
        return lines + (STAGGER_LINES - lines) % LINES_PER_PAGE
    # `_assign_offsets` needs that form. If a factor may be negative, the whole size becomes one `max`
    # variable.
    atoms = [atom for monomial, _ in terms(lines) for atom in monomial]
    if all(is_nonnegative(from_atom(atom)) for atom in atoms):
        return lines
    return maximum(lines, 0)


def _assign_offsets(
    sizes: Sequence[Length], starts: Array, ends: Array, order: Sequence[int]
) -> tuple[list[Length], Length]:
    """Return each buffer's offset and the arena's size, when each in `order` goes above all that it overlaps.

    Sizes are polynomials, and the maximum of several is taken coefficient by coefficient. That is an upper
    bound, since no monomial is negative, and it stays a short polynomial where true maxima would nest.
    """
    monomials = list(dict.fromkeys(monomial for size in sizes for monomial, _ in terms(size)))
    row_of = {monomial: row for row, monomial in enumerate(monomials)}
    coefficient_sum = sum(abs(coefficient) for size in sizes for _, coefficient in terms(size))
    # Python's integers take over where a sum of sizes could overflow 64 bits.
    dtype = object if coefficient_sum > np.iinfo(np.int64).max else np.int64
    # Each column is the polynomial for the top of the used memory at one time.
    heights = np.zeros((len(monomials), ends.max(initial=1)), dtype)

    def polynomial(coefficients: Array) -> Length:
        return from_terms(zip(monomials, coefficients.tolist(), strict=True))

    offsets: list[Length] = [0] * len(sizes)
    for buffer in order:
        heights_while_live = heights[:, starts[buffer] : ends[buffer]]
        top = heights_while_live.max(axis=1)
        offsets[buffer] = polynomial(top)
        for monomial, coefficient in terms(sizes[buffer]):
            top[row_of[monomial]] += coefficient
        np.maximum(heights_while_live, top[:, None], out=heights_while_live)
    return offsets, polynomial(heights.max(axis=1))


def _plan_one_arena(lifetimes: Sequence[Lifetime]) -> LengthAttr:
    """Set the offsets of one arena's allocations, and return the arena's size in bytes."""
    sizes = [_size_in_lines(lifetime.alloc) for lifetime in lifetimes]

    # If two live ranges overlap, they do so where one of them starts. So time can count only those starts.
    first_uses = [lifetime.first for lifetime in lifetimes]
    last_uses = [lifetime.last for lifetime in lifetimes]
    times = np.unique(first_uses)
    starts = times.searchsorted(first_uses)
    ends = times.searchsorted(last_uses, side="right")

    # `stacking_order` needs positive sizes, and sorted starts: lifetimes come in order of first use.
    size_hints = np.array([max(size_hint(size), 1) for size in sizes], float)
    order = stacking_order(starts, ends, size_hints)
    offsets, total = _assign_offsets(sizes, starts, ends, order)
    for lifetime, offset in zip(lifetimes, offsets, strict=True):
        lifetime.alloc.offset = LengthAttr(offset * CACHE_LINE)
    return LengthAttr(total * CACHE_LINE)


@dataclass(frozen=True)
class PlanArena(Pass):
    """The `plan-arena` pass."""

    name = "plan-arena"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        for function in entry_functions(module):
            owners = kernels.arena_owners(function)
            # The key None stands for the call's own arena, which exists even if it is empty.
            arenas: dict[kernels.MeasureOp | None, list[Lifetime]] = {None: []}
            for lifetime in kernels.lifetimes(function):
                arenas.setdefault(owners[lifetime.alloc], []).append(lifetime)
            for measure, lifetimes in arenas.items():
                size = _plan_one_arena(lifetimes)
                if measure:
                    measure.arena = size
                else:
                    function.attributes[ARENA] = size
