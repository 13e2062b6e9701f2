"""The arithmetic and the memory traffic of each launch in a call.

traffic.py models one launch with a cold cache. This module adds what stays in the cache between launches, by
reuse distance: the number of distinct bytes that are touched from one use of a buffer to its next.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import Length, evaluate, symbols
from ngraph.dialects.tensors import MeasureOpBase, named_type
from ngraph.runtime.inspection.profile.compile_trace import Step
from ngraph.runtime.inspection.profile.operations import Arithmetic, kernel_arithmetic
from ngraph.runtime.inspection.profile.traffic import LoopNest

_MAX_SIMULATED_LAUNCHES = 20_000
"""The launches for which reuse distances are worked out. Later ones copy those of an equal earlier launch."""


class BufferUse(NamedTuple):
    """One launch's reads of a buffer, or its writes to it."""

    buffer: SSAValue
    bytes: int
    """The number of distinct bytes that the launch touches."""
    buffer_bytes: int
    """The size of the whole buffer."""
    is_write: bool


class Work:
    """The arithmetic and the buffers of one launch of a step, for given values of the dynamic dimensions."""

    flops: int
    """The number of operations, as the graph defines them."""
    arithmetic: Counter[tuple[str, str]]
    """The number of operations that are executed, by scalar function and element type."""
    buffer_uses: list[BufferUse]

    def __init__(self, step: Step, lengths: Mapping[str, int]) -> None:
        self._lengths = lengths
        self._nest: LoopNest | None = None
        self._cold_traffic_by_capacity: dict[float, list[float]] = {}
        if step.kernel and step.kernel.when and evaluate(step.kernel.when.data, lengths) < 0:
            self.flops = 0
            self.arithmetic = Counter()
            self.buffer_uses = []
            return
        self.flops = self._count(step.arithmetic).total()
        # Such a step is an op on the reference device, an exchange between ranks, or the read of a data-
        # dependent dimension.
        if step.kernel is None:
            self.arithmetic = self._count(step.arithmetic)
            self.buffer_uses = self._whole_tensor_uses(step.op)
            return

        # A cold op is in the body of a `kernels.fallback`, which hardly ever runs.
        usual_ops = [op for op in step.kernel.body_ops() if not op.is_cold]
        self.arithmetic = self._count(each for op in usual_ops for each in kernel_arithmetic(op))
        tensors = step.kernel_operands()
        sizes = {argument: self._evaluate(named_type(tensor).size) for argument, tensor in tensors.items()}
        self._nest = LoopNest(step.kernel, sizes, lengths)
        self._footprints = self._nest.footprints()
        self.buffer_uses = [
            self._buffer_use(tensors[argument], size, is_write=argument in self._nest.written)
            for argument, size in self._footprints.items()
        ]

    @property
    def accesses(self) -> float:
        """The number of elements that are loaded or stored."""
        # Every load and store misses a cache of no size.
        sizes = zip(self.buffer_uses, self.cold_traffic(0), strict=True)
        return sum(size / named_type(use.buffer).dtype.itemsize for use, size in sizes)

    def cold_traffic(self, capacity: float) -> list[float]:
        """Return, for each buffer use, the bytes that miss a cache of `capacity` bytes which starts empty."""
        if self._nest is None:
            return [use.bytes for use in self.buffer_uses]
        if capacity not in self._cold_traffic_by_capacity:
            traffic = self._nest.traffic(capacity)
            self._cold_traffic_by_capacity[capacity] = [traffic[argument] for argument in self._footprints]
        return self._cold_traffic_by_capacity[capacity]

    def _whole_tensor_uses(self, op: Operation) -> list[BufferUse]:
        """Return the uses of a step that is no kernel, which is taken to go through each tensor once."""
        if isinstance(op, MeasureOpBase) or _is_view(op):
            return []
        uses = []
        for tensor in dict.fromkeys([*op.operands, *op.results]):
            is_write = tensor.owner is op or isinstance(op, kernels.CollectOp)  # A collect fills its operand.
            uses.append(self._buffer_use(tensor, self._evaluate(named_type(tensor).nbytes), is_write))
        return uses

    def _buffer_use(self, tensor: SSAValue, size: int, is_write: bool) -> BufferUse:
        buffer = _underlying_buffer(tensor)
        return BufferUse(buffer, size, self._evaluate(named_type(buffer).nbytes), is_write)

    def _count(self, arithmetic: Iterable[Arithmetic]) -> Counter[tuple[str, str]]:
        counts: Counter[tuple[str, str]] = Counter()
        for function, type, times in arithmetic:
            counts[function, type] += self._evaluate(times)
        return counts

    def _evaluate(self, length: Length) -> int:
        return max(evaluate(length, self._lengths), 0)


def _is_view(op: object) -> bool:
    """Tell whether an op's result lies in its operand's memory, as a view's does on the reference device."""
    # A slot is one step's part of a loop's stacked values. A pad counts as a view in the IR, but its result
    # has elements that its operand lacks.
    return isinstance(op, kernels.SlotOp | axes.ViewOp) and not isinstance(op, axes.PadOp)


def _underlying_buffer(tensor: SSAValue) -> SSAValue:
    while isinstance(tensor.owner, Operation) and _is_view(tensor.owner):
        tensor = tensor.owner.operands[0]
    return tensor


class Launch(NamedTuple):
    """A launch's work, with the state in which it finds the caches."""

    work: Work
    reuse_distances: tuple[float, ...]
    """The reuse distance of each buffer use: for a read, since the last use; for a write, until the next."""

    def traffic(self, capacity: float) -> float:
        """Return the bytes that miss a cache of `capacity` bytes."""
        uses = zip(self.work.buffer_uses, self.reuse_distances, strict=True)
        resident_bytes = sum(use.bytes for use, distance in uses if distance <= capacity)
        return sum(self.work.cold_traffic(capacity)) - resident_bytes


def count_launches(
    steps: Sequence[Step], events: Iterable[tuple[int, int]], lengths: Mapping[str, int]
) -> dict[Step, Counter[Launch]]:
    """Return the launches of each step that ran in a call, with equal launches counted together.

    `events` has the call's log, as (step number, value). `lengths` has the call's dynamic dimensions.
    """
    sequence = _work_sequence(steps, events, lengths)
    simulated = [(number, work.buffer_uses) for number, work in sequence[:_MAX_SIMULATED_LAUNCHES]]
    backward = _reuse_distances(simulated)
    # The distances to the next use are those of the call run in reverse. Negating the step numbers keeps them
    # ascending within an iteration of a loop.
    forward = _reuse_distances([(-number, uses) for number, uses in reversed(simulated)])[::-1]

    launches: dict[Step, Counter[Launch]] = defaultdict(Counter)
    typical_distances: dict[Work, tuple[float, ...]] = {}
    for position, (number, work) in enumerate(sequence):
        if position < len(simulated):
            both_ways = zip(work.buffer_uses, backward[position], forward[position], strict=True)
            distances = tuple(ahead if use.is_write else back for use, back, ahead in both_ways)
            # Near the end of the simulation, what is written would seem never to be read.
            if position < _MAX_SIMULATED_LAUNCHES // 2:
                typical_distances[work] = distances
        else:
            distances = typical_distances.get(work, (np.inf,) * len(work.buffer_uses))
        launches[steps[number]][Launch(work, distances)] += 1
    return launches


def _work_sequence(
    steps: Sequence[Step], events: Iterable[tuple[int, int]], lengths: Mapping[str, int]
) -> list[tuple[int, Work]]:
    """Return (step number, work) for each event. A step's launches at equal lengths share one `Work`."""
    # A loop's counter is a symbol too. It reads as 0 here, since it only shifts accesses.
    symbol_values = defaultdict(int, lengths)
    symbols_of = cache(_symbols_of)
    shared: dict[tuple[Step, tuple[int, ...]], Work] = {}
    sequence = []
    for number, value in events:
        step = steps[number]
        if isinstance(step.op, MeasureOpBase):
            symbol_values[step.op.symbol] = value
        step_lengths = {symbol: symbol_values[symbol] for symbol in symbols_of(step)}
        key = (step, tuple(step_lengths.values()))
        if key not in shared:
            shared[key] = Work(step, step_lengths)
        sequence.append((number, shared[key]))
    return sequence


def _symbols_of(step: Step) -> list[str]:
    """Return the symbols on which a step's work depends."""
    tensors = [*step.op.operands, *step.op.results]
    buffers = [_underlying_buffer(tensor) for tensor in tensors]
    found = set(symbols(named_type(value).size for value in (*tensors, *buffers)))
    found.update(symbols(arithmetic.times for arithmetic in step.arithmetic))
    if step.kernel:
        found.update(kernels.symbols_in(step.kernel))
    return sorted(found)


def _reuse_distances(sequence: Sequence[tuple[int, Sequence[BufferUse]]]) -> list[list[float]]:
    """Return the distance back to the previous use of the buffer, for each use in each launch.

    `sequence` has each launch's step number and buffer uses. A buffer's first use has an infinite distance.
    """
    buffers = {use.buffer for _, uses in sequence for use in uses}
    slots = {buffer: slot for slot, buffer in enumerate(buffers)}
    # For each buffer, the position of the latest launch that used it, and how many bytes that touched.
    last_used = np.full(len(slots), -1)
    last_bytes = np.zeros(len(slots))

    def distance(use: BufferUse, step_number: int) -> float:
        slot = slots[use.buffer]
        previous = last_used[slot]
        if previous < 0:
            return np.inf
        bytes_since = float(last_bytes[last_used >= previous].sum())
        previous_step_number, _ = sequence[previous]
        is_same_iteration = previous_step_number < step_number
        if is_same_iteration and last_bytes[slot] == use.bytes:
            return bytes_since
        # This use may touch another part of the buffer, so it hits only if the cache has kept the whole.
        return max(bytes_since, use.buffer_bytes)

    distances = []
    for position, (step_number, uses) in enumerate(sequence):
        distances.append([distance(use, step_number) for use in uses])
        for use in uses:
            last_used[slots[use.buffer]] = position
            last_bytes[slots[use.buffer]] = use.bytes
    return distances
