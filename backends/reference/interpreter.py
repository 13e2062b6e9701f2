"""Runs an axes-level function op by op, by each op's NumPy meaning. It is the oracle, never a fallback."""

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects import func
from xdsl.ir import Operation, Region, SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import place
from ngraph.support.dtypes import Array
from ngraph.support.errors import CheckFailed
from ngraph.support.lengths import evaluate


class Interpreter:
    def __init__(self, function: func.FuncOp, weights: Mapping[str, Array]) -> None:
        self._function, self._weights = function, weights
        self._checks = axes.unproven_requirements(function.body)
        last_uses = {x: op for op in function.body.ops for x in (*op.operands, *axes.captured(op))}
        self._dying: dict[Operation, list[SSAValue]] = {}
        for x, op in last_uses.items():
            self._dying.setdefault(op, []).append(x)

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> list[Array]:
        values: dict[SSAValue, Array] = {}

        def run_region(region: Region, arguments: Sequence[Array]) -> Sequence[Array]:
            for slack, (op, complaint) in self._checks.get(region, {}).items():
                if evaluate(slack, lengths) < 0:
                    raise CheckFailed(f"{place(op)}{complaint}")
            values.update(zip(region.block.args, arguments, strict=True))
            *ops, last = region.ops
            for op in ops:
                values.update(zip(op.results, results(op, [values[x] for x in op.operands]), strict=True))
                for x in self._dying.get(op, ()):
                    del values[x]
            return [values[x] for x in last.operands]

        def results(op: Operation, operands: Sequence[Array]) -> Sequence[Array]:
            if isinstance(op, axes.ControlOp):
                return op.run(operands, lengths, run_region)
            if isinstance(op, axes.WeightOp):
                return [self._weights[op.key.data]]
            assert isinstance(op, axes.AxesOp)
            try:
                return [op.evaluate(operands, lengths)]
            except IndexError as error:
                raise CheckFailed(f"{place(op)}{error}") from None

        return [np.array(result, order="C") for result in run_region(self._function.body, inputs)]
