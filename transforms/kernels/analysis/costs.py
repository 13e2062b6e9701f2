"""A rough count of the instructions that a kernel runs under a schedule. Only comparisons rest on it."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.ir import SSAValue

from ngraph.dialects import kernels, scalars
from ngraph.dialects.symbolic.lengths import names, product, size_hint, stride
from ngraph.support.dtypes import F32, F64
from ngraph.support.targets import Target

LATENCY = 10
"""Instructions that could have run while one addition waits for the one before."""
POLYNOMIALS = range(16, 64)
"""The costs of functions in which each step waits for the last, unless a second register fills the gaps."""
LOOP_OVERHEAD = 2
MIXING = 5
PER_GATHERED_LANE = 2
PER_SCATTERED_LANE = 3
MASKED_PENALTY = 1.5


def op_cost(op: kernels.BodyOp) -> int:
    """For one register's worth of elements."""
    if isinstance(op, kernels.ApplyOp):
        return 0 if op.function.data == "bitcast" else scalars.FUNCTIONS[op.function.data].cost
    if isinstance(op, kernels.GuardOp | kernels.LookupOp):
        return 4
    return int(isinstance(op, kernels.AccessOp | kernels.IndexOp | kernels.PickOp))


@dataclass
class Lanes:
    """A vector loop's axis and width, and what has been found to differ between its lanes."""

    axis: str
    width: int
    registers: int
    looked_up: set[str] = field(default_factory=set)
    values: set[SSAValue] = field(default_factory=set)

    def cost(self, op: kernels.BodyOp) -> int:
        used = {name for index in op.indices() for name in names(index)}
        scattered = not used.isdisjoint(self.looked_up)
        if not (scattered or self.axis in used or op.regions or not self.values.isdisjoint(op.operands)):
            return op_cost(op)
        self.values.update(op.results)
        if isinstance(op, kernels.LookupOp) and not self.values.isdisjoint(op.operands):
            self.looked_up.update(op.lengths)
        if isinstance(op, kernels.AccessOp) and (scattered or stride(op.offset, self.axis) != 1):
            return self.width * (PER_GATHERED_LANE if op.results else PER_SCATTERED_LANE)
        if isinstance(op, kernels.GuardOp | kernels.LookupOp) and self.axis not in used:
            return op_cost(op)
        if self.registers == 1 and op_cost(op) in POLYNOMIALS:
            return op_cost(op) + LATENCY
        return op_cost(op) * self.registers


class CostModel:
    def __init__(self, kernel: kernels.KernelOp, target: Target) -> None:
        dtypes = {kernels.dtype_of(result) for op in kernel.body_ops() for result in op.results}
        # Narrow types go as wide as f32 does, and f32 is not held back by the indices beside it.
        self.register_lanes = target.lanes(
            F32 if F32 in dtypes or all(d.itemsize < 8 for d in dtypes) else F64
        )

    def lanes(self, axis: str, width: int) -> Lanes:
        return Lanes(axis, width, max(width // self.register_lanes, 1))

    def as_scheduled(self, loop: kernels.Loop) -> float:
        return self.loop(loop, self.lanes(loop.axes.data[-1].name, loop.width) if loop.vector else None)

    def loop(self, loop: kernels.Loop, own: Lanes | None, outer: Lanes | None = None) -> float:
        """One run of a loop whose vector is `own`, or that is inside the vector loop `outer`."""
        lanes = own or outer
        body = self._body(loop, lanes) + LOOP_OVERHEAD
        reduces = isinstance(loop, kernels.StageOp) and bool(loop.results)
        if reduces:
            body = max(body + (lanes.registers if lanes else 1), LATENCY)
        if own is None:
            return size_hint(loop.volume) * body
        length = loop.lengths[own.axis]
        others = size_hint(product(n for name, n in loop.axes.data if name != own.axis))
        whole, rest = divmod(size_hint(length), own.width)
        masked = MASKED_PENALTY if rest or not isinstance(length, int) else 0
        return others * (whole + masked) * body + (LATENCY + own.width // 2 if reduces else 0)

    def _body(self, owner: kernels.Loop | kernels.BodyOp, lanes: Lanes | None) -> float:
        total = 0.0
        for op in owner.regions[0].ops:
            assert isinstance(op, kernels.BodyOp)
            total += lanes.cost(op) if lanes else op_cost(op)
            if isinstance(op, kernels.StageOp):
                total += self.loop(op, None, lanes) if lanes else self.as_scheduled(op)
            elif isinstance(op, kernels.MixOp | kernels.SoftmaxOp):
                total += size_hint(op.volume) * (
                    self._body(op, lanes) + MIXING * (lanes.registers if lanes else 1)
                )
            elif op.regions and not isinstance(op, kernels.FallbackOp):
                total += self._body(op, lanes)
        return total
