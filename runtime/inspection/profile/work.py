"""What the launches of one call compute and move, given what the earlier ones left in the caches."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import evaluate, symbols
from ngraph.dialects.tensors import Measuring, named_type
from ngraph.runtime.inspection.profile.compile_trace import Step
from ngraph.runtime.inspection.profile.operations import Arithmetic, executed
from ngraph.runtime.inspection.profile.traffic import Nest

FOLLOWED_LAUNCHES = 20_000
"""Later ones are taken to find the caches as the same launch did before."""


class Touch(NamedTuple):
    memory: SSAValue
    bytes: int
    """The distinct ones that a launch reads, or else writes."""
    whole_bytes: int
    is_write: bool


class Work:
    """Of one launch, at some lengths."""

    def __init__(self, step: Step, lengths: Mapping[str, int]) -> None:
        self._lengths, self._nest = lengths, None
        self.flops = self._counted(step.arithmetic).total()
        if step.kernel is None:
            self.arithmetic = self._counted(step.arithmetic)
            is_free = isinstance(step.op, Measuring) or _is_view(step.op)
            tensors = dict.fromkeys(() if is_free else (*step.op.operands, *step.op.results))
            is_filled = isinstance(step.op, kernels.CollectOp)
            self.touches = [self._touch(x, self._bytes(x), is_filled or x.owner is step.op) for x in tensors]
        else:
            usual = [op for op in step.kernel.body_ops() if not op.is_rare]
            self.arithmetic = self._counted(each for op in usual for each in executed(op))
            assert step.kernel.parent is not None
            given = dict[SSAValue, SSAValue](zip(step.kernel.parent.args, step.op.operands, strict=True))
            sizes = {x: max(evaluate(named_type(tensor).size, lengths), 0) for x, tensor in given.items()}
            self._nest = Nest(step.kernel, sizes, lengths)
            self._buffers = self._nest.touched()
            self.touches = [
                self._touch(given[x], n, x in self._nest.written) for x, n in self._buffers.items()
            ]
        self.moved = cache(self._moved)

    @property
    def accesses(self) -> float:
        """The elements that are loaded or stored."""
        pairs = zip(self.touches, self.moved(0), strict=True)
        return sum(size / named_type(touch.memory).dtype.itemsize for touch, size in pairs)

    def _moved(self, capacity: float) -> list[float]:
        """For each touch, the bytes that go past a cache that starts empty."""
        if self._nest is None:
            return [touch.bytes for touch in self.touches]
        return list(map(self._nest.moved(capacity).__getitem__, self._buffers))

    def _counted(self, arithmetic: Iterable[Arithmetic]) -> Counter[tuple[str, str]]:
        counts = Counter[tuple[str, str]]()
        for function, type, count in arithmetic:
            counts[function, type] += max(evaluate(count, self._lengths), 0)
        return counts

    def _bytes(self, tensor: SSAValue) -> int:
        return max(evaluate(named_type(tensor).nbytes, self._lengths), 0)

    def _touch(self, tensor: SSAValue, size: int, is_write: bool) -> Touch:
        return Touch(whole := _memory_of(tensor), size, self._bytes(whole), is_write)


def _is_view(op: object) -> bool:
    """It lies in its operand's memory, as NumPy's views do on the reference device."""
    return isinstance(op, kernels.SlotOp | axes.ViewOp) and not isinstance(op, axes.PadOp)


def _memory_of(tensor: SSAValue) -> SSAValue:
    while isinstance(view := tensor.owner, Operation) and _is_view(view):
        tensor = view.operands[0]
    return tensor


class Launch(NamedTuple):
    work: Work
    distances: tuple[float, ...]
    """For each touch, the cache that would hold it since its last use or, if written, until its next."""

    def traffic(self, capacity: float) -> float:
        """The bytes that go past a cache of some size."""
        pairs = zip(self.work.touches, self.distances, strict=True)
        return sum(self.work.moved(capacity)) - sum(touch.bytes for touch, far in pairs if far <= capacity)


def launches(
    steps: Sequence[Step], events: Iterable[Sequence[int]], lengths: Mapping[str, int]
) -> dict[Step, Counter[Launch]]:
    """From the number and the value of each step that a call took."""
    known, works = defaultdict(int, lengths), dict[object, Work]()  # A loop's counter only moves accesses.
    needed, sequence = cache(_symbols_of), list[tuple[int, Work]]()
    for number, value in events:
        if isinstance((step := steps[number]).op, Measuring):
            known[step.op.symbol] = value
        if (key := (step, *map(known.__getitem__, needed(step)))) not in works:
            works[key] = Work(step, dict(zip(needed(step), key[1:], strict=True)))  # type: ignore[arg-type]
        sequence.append((number, works[key]))
    followed = [(number, work.touches) for number, work in sequence[:FOLLOWED_LAUNCHES]]
    since, until = _distances(followed), _distances([(-n, touches) for n, touches in followed[::-1]])[::-1]
    found: dict[Step, Counter[Launch]] = defaultdict(Counter)
    usual: dict[Work, tuple[float, ...]] = {}
    for position, (number, work) in enumerate(sequence):
        if position < len(followed):
            pairs = zip(work.touches, since[position], until[position], strict=True)
            distances = tuple(ahead if touch.is_write else back for touch, back, ahead in pairs)
            if position < FOLLOWED_LAUNCHES // 2:  # What the last ones write would seem never to be read.
                usual[work] = distances
        else:
            distances = usual.get(work, (np.inf,) * len(work.touches))
        found[steps[number]][Launch(work, distances)] += 1
    return found


def _symbols_of(step: Step) -> list[str]:
    tensors = [*step.op.operands, *step.op.results]
    tensors += [*map(_memory_of, tensors)]
    own = symbols([*(named_type(x).size for x in tensors), *(each.times for each in step.arithmetic)])
    return sorted({*own, *(kernels.symbols_in(step.kernel) if step.kernel else ())})


def _distances(sequence: Sequence[tuple[int, Sequence[Touch]]]) -> list[list[float]]:
    """For each touch of each numbered step, the distinct bytes touched from its memory's last touch on."""
    places = {memory: i for i, memory in enumerate({touch.memory for _, each in sequence for touch in each})}
    times, sizes, found = np.full(len(places), -1), np.zeros(len(places)), []

    def distance(touch: Touch, number: int) -> float:
        if (last := times[place := places[touch.memory]]) < 0:
            return np.inf
        # Each turn of a loop may take another part of a tensor, and then the cache must have kept the whole.
        is_same_part = sequence[last][0] < number and sizes[place] == touch.bytes
        return max(float(sizes[times >= last].sum()), 0 if is_same_part else touch.whole_bytes)

    for time, (number, touches) in enumerate(sequence):
        found.append([distance(touch, number) for touch in touches])
        for touch in touches:
            times[places[touch.memory]], sizes[places[touch.memory]] = time, touch.bytes
    return found
