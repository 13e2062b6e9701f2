"""Gives every allocation an offset in one arena, so that tensors that never live together share memory.

Layout level in and out; it plans the allocations that `outline-kernels` made. The stacking order is
chosen at typical lengths, and the offsets are expressions that each call works out.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import LengthAttr
from ngraph.dialects.functions import ARENA, is_entry
from ngraph.support.lengths import (
    Length,
    ceildiv,
    from_atom,
    from_terms,
    is_nonnegative,
    maximum,
    terms,
    typical,
)
from ngraph.support.targets import CACHE_LINE
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


@dataclass(eq=False)
class _Buffer:
    alloc: kernels.AllocOp
    lines: Length
    """Its size in cache lines, which are the unit of the whole plan."""
    rivals: list[_Buffer] = field(default_factory=list)
    """The buffers that are live at some time when this one is."""
    typical_lines: int = 0
    typical_start: int | None = None
    end: Length | None = None


def _buffers(function: func.FuncOp) -> list[_Buffer]:
    buffers = []
    live: list[tuple[_Buffer, int]] = []
    for alloc, first, last in kernels.lifetimes(function):
        buffer = _Buffer(alloc, ceildiv(kernels.type_of(alloc.result).nbytes, CACHE_LINE))
        buffer.typical_lines = max(typical(buffer.lines), 1)
        live = [(other, end) for other, end in live if end >= first]
        for other, _ in live:
            other.rivals.append(buffer)
            buffer.rivals.append(other)
        live.append((buffer, last))
        buffers.append(buffer)
    return buffers


def _lowest_gap(buffer: _Buffer) -> int:
    start = 0
    for low, size in sorted(
        (r.typical_start, r.typical_lines) for r in buffer.rivals if r.typical_start is not None
    ):
        if start + buffer.typical_lines <= low:
            break
        start = max(start, low + size)
    return start


def _above_both(a: Length, b: Length) -> Length:
    """At least `max(a, b)`. Taken term by term it stays a short polynomial, where maxima would nest."""
    if not all(is_nonnegative(from_atom(atom)) for atoms, _ in terms(a) + terms(b) for atom in atoms):
        return maximum(a, b)
    left, right = dict(terms(a)), dict(terms(b))
    return from_terms((atoms, max(left.get(atoms, 0), right.get(atoms, 0))) for atoms in left | right)


class PlaceBuffers(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.FuncOp, rewriter: PatternRewriter) -> None:
        if not is_entry(op):
            return
        buffers = _buffers(op)
        for buffer in sorted(buffers, key=lambda buffer: -buffer.typical_lines):
            buffer.typical_start = _lowest_gap(buffer)
        # Whatever the lengths turn out to be, each buffer starts above the rivals that were below it.
        total: Length = 0
        for buffer in sorted(buffers, key=lambda buffer: buffer.typical_start or 0):
            start: Length = 0
            for rival in buffer.rivals:
                start = start if rival.end is None else _above_both(start, rival.end)
            buffer.alloc.offset = LengthAttr(start * CACHE_LINE)
            buffer.end = start + buffer.lines
            total = _above_both(total, buffer.end)
        op.attributes[ARENA] = LengthAttr(total * CACHE_LINE)
        rewriter.notify_op_modified(op)


@dataclass(frozen=True)
class PlanArena(Pass):
    name = "plan-arena"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [PlaceBuffers()], repeat=False)
