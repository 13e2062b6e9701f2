"""Runs an axes-level function op by op, by each op's NumPy meaning. It is the oracle, never a fallback."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects import func
from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import place
from ngraph.support.dtypes import Array
from ngraph.support.errors import CheckFailed
from ngraph.support.lengths import evaluate


def interpret(
    function: func.FuncOp, weights: Mapping[str, Array], inputs: Sequence[Array], lengths: Mapping[str, int]
) -> list[Array]:
    values: dict[SSAValue, Array] = dict(zip(function.args, inputs, strict=True))
    uses_left = Counter(x for op in function.body.ops for x in op.operands)
    *ops, last = function.body.ops
    for op in ops:
        assert isinstance(op, axes.AxesOp)
        for (position, length), complaint in op.all_requirements():
            if not 0 <= evaluate(position, lengths) < evaluate(length, lengths):
                raise CheckFailed(f"{place(op)}{complaint}")
        if isinstance(op, axes.WeightOp):
            values[op.result] = weights[op.key.data]
            continue
        try:
            values[op.result] = op.evaluate([values[x] for x in op.operands], lengths)
        except IndexError as error:
            raise CheckFailed(f"{place(op)}{error}") from None
        for x in op.operands:
            uses_left[x] -= 1
            if not uses_left[x]:
                del values[x]
    return [np.array(values[x], order="C") for x in last.operands]
