"""A cache model: the bytes that a kernel fetches into a cache of a given size, under its own schedule.

If one iteration of a loop fits in the cache, each iteration finds what the previous one left, so the whole
loop fetches its data only once. The outermost such loop therefore decides the traffic: its footprint, times
how often it runs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Atom, Length, evaluate, is_symbol, names, substitute, terms

Extents = Mapping[str, int]
"""A block of the iteration space, as its length along each axis. It covers all of any other axis."""


class _IndexRange(NamedTuple):
    """An estimate of the values that an index expression takes within a block."""

    distinct: float
    """The number of distinct values."""
    width: float
    """The width of the range in which they lie."""


def _index_range(index: Length, extents: Extents) -> _IndexRange:
    """Estimate the values of an index, such as `32*H + 32*R + W`. `extents` must have all of its axes."""
    varying_terms = []
    for atoms, coefficient in terms(index):
        count = math.prod(_count_values(atom, extents) for atom in atoms)
        if count > 1:
            varying_terms.append((abs(coefficient), count))

    distinct = width = 1.0
    for stride, count in sorted(varying_terms):
        # With a stride below the width so far, the copies overlap, as the windows of a convolution do.
        overlaps = stride < width
        new_width = width + (count - 1) * stride if overlaps else count * stride
        distinct *= min(count, new_width / width)
        width = new_width
    return _IndexRange(distinct, width)


def _count_values(atom: Atom, extents: Extents) -> float:
    """Estimate how many values an axis, or a floordiv, mod, min or max, takes within a block."""
    if atom.function is None:
        return extents[atom.name]
    left = _index_range(atom.args[0], extents)
    right = atom.args[1]
    if isinstance(right, int) and right > 0:
        if atom.function == "floordiv":
            return min(left.distinct, math.ceil(left.width / right))
        if atom.function == "mod":
            return min(left.distinct, right)
    return left.distinct * _index_range(right, extents).distinct


def _axes_affecting(scalar: SSAValue) -> set[str]:
    """Return the iteration axes along which a scalar in a kernel may change."""
    found: set[str] = set()
    seen: set[Operation] = set()
    worklist = [scalar.owner]
    while worklist:
        op = worklist.pop()
        if not isinstance(op, kernels.BodyOp) or op in seen:
            continue
        seen.add(op)
        for index in op.indices():
            # A name in an index is either an iteration axis or the symbol of a dynamic dimension.
            found.update(name for name in names(index) if not is_symbol(name))
        worklist += [operand.owner for operand in op.operands]
        worklist += kernels.ops_within(op)
    return found


class _IndirectAxis(NamedTuple):
    """An axis whose index is loaded from memory, as in a gather or a scatter."""

    length: int
    loop_axes: set[str]
    """The loop axes along which that index may change."""


@dataclass
class _Access:
    """A read or a write in a kernel, with every dynamic dimension replaced by its value."""

    buffer: SSAValue
    offset: Length
    loop_lengths: dict[str, int]
    """The length of each axis of the loops around the access."""
    indirect_axes: dict[str, _IndirectAxis]
    base_offset: Length
    """The offset with the inner loops' axes at 0. Accesses that share it are taken to cover the same data."""

    @property
    def varying_axes(self) -> set[str]:
        """The axes along which the address changes, directly or through a loaded index."""
        axes = set(names(self.offset))
        for indirect in self.indirect_axes.values():
            axes |= indirect.loop_axes
        return axes

    def count_elements(self, block: Extents) -> float:
        """Estimate how many distinct elements the access touches within one block."""
        extents = {name: block.get(name, length) for name, length in self.loop_lengths.items()}
        for name, indirect in self.indirect_axes.items():
            loaded_indices = math.prod(extents.get(axis, 1) for axis in indirect.loop_axes)
            extents[name] = min(indirect.length, loaded_indices)
        varying_loop_axes = self.varying_axes - self.indirect_axes.keys()
        iterations = math.prod(extents.get(name, 1) for name in varying_loop_axes)
        return min(_index_range(self.offset, extents).distinct, iterations)

    def count_blocks(self, block: Extents) -> float:
        """Return how many such blocks the loops around the access go through."""
        varying_axes = self.varying_axes
        total: float = 1
        for name, extent in block.items():
            if name in self.loop_lengths:
                count = self.loop_lengths[name] / extent
                # A short last block touches less only if the address changes along its axis.
                total *= count if name in varying_axes else math.ceil(count)
        return total


class LoopNest:
    """The loops and the memory accesses of an outlined kernel, for given values of its dynamic dimensions."""

    def __init__(
        self, kernel: kernels.KernelOp, sizes: Mapping[SSAValue, int], lengths: Mapping[str, int]
    ) -> None:
        """Analyse a kernel. `sizes` has the number of elements in each of its buffer arguments."""
        self._kernel = kernel
        self._sizes = sizes
        self._lengths = lengths
        self.written = {write.tensor for write in kernel.writes()}
        self._accesses: dict[Operation, _Access] = {}
        for op in kernel.body_ops():
            # A cold op is in the body of a `kernels.fallback`, which hardly ever runs.
            if isinstance(op, kernels.AccessOp) and not op.is_cold:
                access = self._describe_access(op)
                if all(access.loop_lengths.values()):  # An access in an empty loop never happens.
                    self._accesses[op] = access

    def footprints(self) -> dict[SSAValue, int]:
        """Return the number of distinct bytes that the kernel touches in each buffer."""
        sizes = self._block_bytes(self._accesses.values(), {}, over_all_blocks=False)
        return {buffer: round(size) for buffer, size in sizes.items()}

    def traffic(self, capacity: float) -> dict[SSAValue, float]:
        """Return the bytes of each buffer that miss a cache of `capacity` bytes, which starts empty.

        With a capacity of 0, this is all that the registers load and store.
        """
        traffic = dict.fromkeys(self._sizes, 0.0)
        for buffer, size in self._traffic_within(self._kernel, {}, capacity):
            traffic[buffer] += size
        for buffer, footprint in self.footprints().items():
            # An indirect access hits only by chance, with the probability that its element is in the cache.
            miss_rate = 1 - capacity / max(footprint, 1)
            indirect_misses = self._indirect_bytes(buffer) * miss_rate
            traffic[buffer] = max(traffic[buffer], footprint, indirect_misses)
        return traffic

    def _indirect_bytes(self, buffer: SSAValue) -> int:
        """Return the bytes of all gathers from a buffer and scatters to it, counting repeats."""
        count = sum(
            math.prod(access.loop_lengths.values())
            for access in self._accesses.values()
            if access.buffer is buffer and access.indirect_axes
        )
        return count * kernels.dtype_of(buffer).itemsize

    def _evaluate(self, length: Length) -> int:
        return max(evaluate(length, self._lengths), 0)

    def _describe_access(self, op: kernels.AccessOp) -> _Access:
        loop_lengths: dict[str, int] = {}
        indirect_axes: dict[str, _IndirectAxis] = {}
        for scope in op.scopes():
            # A scope is an op that binds axes around the access. A lookup binds them to values from the data,
            # and any other scope is a loop.
            if isinstance(scope, kernels.LookupOp):
                for (name, length), index in zip(scope.axes.data, scope.positions, strict=True):
                    indirect_axes[name] = _IndirectAxis(self._evaluate(length), _axes_affecting(index))
            else:
                loop_lengths |= {name: self._evaluate(length) for name, length in scope.axes.data}
        offset = substitute(op.offset, self._lengths)
        inner_axes = op.ranges().keys() - self._kernel.lengths.keys()
        base_offset = substitute(offset, dict.fromkeys(inner_axes, 0))
        return _Access(op.tensor, offset, loop_lengths, indirect_axes, base_offset)

    def _block_bytes(
        self, accesses: Iterable[_Access], block: Extents, over_all_blocks: bool
    ) -> dict[SSAValue, float]:
        """Return the distinct bytes of each buffer within one block, or their sum over all such blocks."""
        # Of the accesses to a buffer that share a base offset, only the one with most elements counts.
        largest: dict[SSAValue, dict[Length, tuple[float, float]]] = {}
        for access in accesses:
            elements = access.count_elements(block)
            blocks = access.count_blocks(block) if over_all_blocks else 1
            by_base = largest.setdefault(access.buffer, {})
            by_base[access.base_offset] = max(by_base.get(access.base_offset, (0, 0)), (elements, blocks))

        sizes = {}
        for buffer, by_base in largest.items():
            total = sum(elements * blocks for elements, blocks in by_base.values())
            # No block touches more than the whole buffer.
            limit = self._sizes[buffer] * max(blocks for _, blocks in by_base.values())
            sizes[buffer] = min(total, limit) * kernels.dtype_of(buffer).itemsize
        return sizes

    def _traffic_within(
        self, op: Operation, block: Extents, capacity: float
    ) -> Iterator[tuple[SSAValue, float]]:
        """Yield (buffer, bytes that miss) for the accesses in an op, which runs once for each `block`."""
        ops = [op, *kernels.ops_within(op)]
        accesses = [self._accesses[inner] for inner in ops if inner in self._accesses]
        if not accesses:
            return

        # Go inwards through the op's loops, as far as the first whose single iteration fits in the cache.
        fits = False
        if isinstance(op, kernels.Loop):
            for axis, step in _scheduled_loops(op):
                extent = block.get(axis) or accesses[0].loop_lengths[axis]
                iteration = {**block, axis: min(step, extent)}
                footprints = self._block_bytes(accesses, iteration, over_all_blocks=False)
                fits = sum(footprints.values()) <= capacity
                if fits:
                    break
                block = iteration

        if fits or not op.regions:
            yield from self._block_bytes(accesses, block, over_all_blocks=True).items()
        else:
            for inner in op.regions[0].ops:
                yield from self._traffic_within(inner, block, capacity)


def _scheduled_loops(loop: kernels.Loop) -> Sequence[tuple[str, int]]:
    """Return the loops that a kernel or a stage is lowered to, outermost first, each as (axis, step)."""
    axes = list(loop.lengths)
    # A tiled kernel is a contraction. Its tile covers the last two axes, the rows and the columns, and the
    # axes before them are batch axes.
    if isinstance(loop, kernels.KernelOp) and loop.tile:
        tile_shape = [1] * (len(axes) - 2) + list(loop.tile_sizes)
        tile_loops = list(zip(axes, tile_shape, strict=True))
        # The block sizes of a contraction count register tiles.
        block_loops = [
            (axis, step * tiles) for (axis, step), tiles in zip(tile_loops, loop.block_sizes, strict=True)
        ]
        *batch_loops, row_loop, column_loop = tile_loops
        return [*block_loops, *batch_loops, column_loop, row_loop]

    block_sizes = loop.block_sizes if isinstance(loop, kernels.KernelOp) else ()
    # A loop that is not blocked has no block sizes, and so gets no block loops.
    block_loops = list(zip(axes, block_sizes, strict=False))
    element_loops = [(axis, _innermost_step(loop) if axis == axes[-1] else 1) for axis in axes]
    return [*block_loops, *element_loops]


def _innermost_step(loop: kernels.Loop) -> int:
    """Return the step along a loop's last axis, which is its vector width except in attention."""
    if loop.parent and isinstance(loop.parent_op(), kernels.KernelOp):
        for sibling in loop.parent.ops:
            if isinstance(sibling, kernels.SoftmaxOp):
                # Flash attention's register tiles take this many keys, and then as many features.
                return sibling.tile_rows
    return loop.width
