"""Runs an axes-level function op by op, by each op's NumPy meaning. It is the oracle, never a fallback."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from xdsl.dialects import func
from xdsl.ir import Operation, Region, SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import error_at, place
from ngraph.dialects.ranks import Route
from ngraph.dialects.scalars import ValueFailure
from ngraph.dialects.symbolic.lengths import evaluate
from ngraph.dialects.tensors import MAX_MEASURED, NOT_A_LENGTH
from ngraph.support.dtypes import Array
from ngraph.support.errors import CheckFailed
from ngraph.support.platform.memory_limit import SMALL, require_memory
from ngraph.support.printing import listener

Communicate: TypeAlias = Callable[[Route, Sequence[Array], Sequence[Array]], None]
"""It posts some arrays to other ranks, and fills others."""


class Interpreter:
    def __init__(
        self,
        function: func.FuncOp,
        weights: Mapping[str, Array],
        communicate: Communicate | None = None,
        prints: bool = False,
    ) -> None:
        self.prints = prints
        self.function, self.weights, self.communicate = function, weights, communicate
        self.after_op: Callable[[Operation, Mapping[str, int]], None] = lambda op, lengths: None
        self.checks = axes.unproven_requirements(function.body)
        last_uses = {x: op for op in function.body.ops for x in (*op.operands, *axes.captured(op))}
        self.dying: dict[Operation, list[SSAValue]] = {}
        for x, op in last_uses.items():
            self.dying.setdefault(op, []).append(x)

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> list[Array]:
        results = Call(self, lengths).run_region(self.function.body, inputs)
        return [np.array(result, order="C") for result in results]


class Call:
    """The state of one run. Many may share an interpreter."""

    def __init__(self, interpreter: Interpreter, lengths: Mapping[str, int]) -> None:
        self._interpreter, self.lengths = interpreter, dict(lengths)
        self.values: dict[SSAValue, Array] = {}

    def _check(self, gate: axes.Gate) -> None:
        for slack, (op, message) in self._interpreter.checks.get(gate, {}).items():
            if evaluate(slack, self.lengths) < 0:
                raise CheckFailed(f"{place(op)}{message}")

    def run_region(self, region: Region, arguments: Sequence[Array]) -> Sequence[Array]:
        self._check(region)
        self.values.update(zip(region.block.args, arguments, strict=True))
        *ops, last = region.ops
        for op in ops:
            results = self.results(op, [self.values[x] for x in op.operands])
            self.values.update(zip(op.results, results, strict=True))
            for x in self._interpreter.dying.get(op, ()):
                del self.values[x]
            self._interpreter.after_op(op, self.lengths)
        return [self.values[x] for x in last.operands]

    def _collective(self, op: axes.CollectiveOp, operands: Sequence[Array]) -> Sequence[Array]:
        if self._interpreter.communicate is None:
            raise error_at(op, "needs the other ranks")
        types = [*map(axes.type_of, op.results)]
        first = types[0].names.index(op.along.data) if isinstance(op, axes.RankGatherOp) else 0

        def moved(x: Array, source: int, destination: int) -> Array:
            return np.array(np.moveaxis(x, source, destination) if first else x, order="C")

        empty = [np.zeros([evaluate(n, self.lengths) for n in type.shape], type.dtype) for type in types]
        posted, results = ([moved(x, first, 0) for x in each] for each in (operands, empty))
        self._interpreter.communicate(op.route, posted * op.posts, results * op.collects)
        return (
            operands
            if isinstance(op, axes.RankBroadcastOp) and op.posts
            else [moved(y, 0, first) for y in results]
        )

    def _require_room(self, op: Operation, type: axes.TensorType) -> None:
        if (size := evaluate(type.size, self.lengths) * type.dtype.itemsize) > SMALL:
            require_memory(size, f", for {type.brief()} from {place(op)}{op.name}")

    def results(self, op: Operation, operands: Sequence[Array]) -> Sequence[Array]:
        if isinstance(op, axes.ScanOp):
            for stack in op.outputs[len(op.carried) :]:
                self._require_room(op, axes.type_of(stack))
        if isinstance(op, axes.ControlOp):
            return op.run(operands, self.lengths, self.run_region)
        if isinstance(op, axes.CollectiveOp):
            return self._collective(op, operands)
        if isinstance(op, axes.WeightOp):
            return [self._interpreter.weights[op.key.data]]
        if isinstance(op, axes.PrintOp) and self._interpreter.prints:
            listener.get()(op.label.data, axes.type_of(op.x).names, np.asarray(operands[0]).view(op.dtype))
        if isinstance(op, axes.MeasureOp):
            if not 0 <= operands[0] <= MAX_MEASURED:
                raise CheckFailed(place(op) + NOT_A_LENGTH)
            self.lengths[op.symbol] = int(operands[0])
            self._check(op)
        if not isinstance(op, axes.AxesOp):
            return []
        self._require_room(op, op.type)
        try:
            return [op.evaluate(operands, self.lengths)]
        except ValueFailure as error:
            raise CheckFailed(f"{place(op)}{error}") from None
