"""Runs an axes-level function op by op, by each op's NumPy meaning. It is the oracle, never a fallback."""

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects import func
from xdsl.ir import Operation, Region, SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import place
from ngraph.dialects.tensors import MAX_MEASURED, NOT_A_LENGTH
from ngraph.support.dtypes import Array
from ngraph.support.errors import CheckFailed
from ngraph.support.lengths import evaluate


class Interpreter:
    def __init__(self, function: func.FuncOp, weights: Mapping[str, Array]) -> None:
        self.function, self.weights = function, weights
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
        for slack, (op, complaint) in self._interpreter.checks.get(gate, {}).items():
            if evaluate(slack, self.lengths) < 0:
                raise CheckFailed(f"{place(op)}{complaint}")

    def run_region(self, region: Region, arguments: Sequence[Array]) -> Sequence[Array]:
        self._check(region)
        self.values.update(zip(region.block.args, arguments, strict=True))
        *ops, last = region.ops
        for op in ops:
            results = self.results(op, [self.values[x] for x in op.operands])
            self.values.update(zip(op.results, results, strict=True))
            for x in self._interpreter.dying.get(op, ()):
                del self.values[x]
        return [self.values[x] for x in last.operands]

    def results(self, op: Operation, operands: Sequence[Array]) -> Sequence[Array]:
        if isinstance(op, axes.ControlOp):
            return op.run(operands, self.lengths, self.run_region)
        if isinstance(op, axes.WeightOp):
            return [self._interpreter.weights[op.key.data]]
        if isinstance(op, axes.MeasureOp):
            if not 0 <= operands[0] <= MAX_MEASURED:
                raise CheckFailed(place(op) + NOT_A_LENGTH)
            self.lengths[op.symbol] = int(operands[0])
            self._check(op)
        if not isinstance(op, axes.AxesOp):
            return []
        try:
            return [op.evaluate(operands, self.lengths)]
        except IndexError as error:
            raise CheckFailed(f"{place(op)}{error}") from None
