"""Which values are the same in every call, and what is known of their elements."""

from collections.abc import Callable, Mapping

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.scalars import ValueFailure
from ngraph.dialects.symbolic.lengths import size_hint, symbols
from ngraph.dialects.tensor_axes.base import Named
from ngraph.support.dtypes import Array
from ngraph.transforms.axes.analysis.folding_budget import Allowance
from ngraph.transforms.axes.editing import long_axes

MAX_EVALUATED = 2**18
MAX_EVALUATED_IN_ALL = 2**24
MODERATE = 2.0**20
"""A few factors between this and its reciprocal can be applied in any order without leaving f32's range."""
SPREAD = 2**8
"""How many times larger than the other, or than their sum, one of two terms may be."""


class Constants:
    """Weights, inline constants, and the results of ops of fixed size on nothing else."""

    def __init__(self, module: ModuleOp, weights: Mapping[str, Array] | None = None) -> None:
        self._weights = weights or {}
        self._has_weights = weights is not None
        self._values: dict[SSAValue, Array | None] = {}
        self._answers: dict[SSAValue, bool] = {}
        self._allowance = Allowance(MAX_EVALUATED, MAX_EVALUATED_IN_ALL)
        for op in axes.tensor_ops(module):  # In order, so that only the ops made later need recursion.
            for result in op.results:
                self.__contains__(result)

    def __contains__(self, value: SSAValue) -> bool:
        if value not in self._answers:
            op = value.owner
            self._answers[value] = (
                isinstance(op, axes.AxesOp)
                and all(x in self for x in op.operands)
                and not symbols(op.lengths_used())
            )
        return self._answers[value]

    def values(self, constant: SSAValue) -> Array | None:
        """Its elements, if it is made from small tensors, and from no weight but those that were given."""
        pending = [constant]
        while pending:
            op = pending[-1].owner
            assert isinstance(op, axes.AxesOp)
            if missing := [x for x in op.operands if x not in self._values]:
                pending += missing
            elif pending.pop() not in self._values:
                self._values[op.result] = self._evaluate(op)
        return self._values[constant]

    def satisfies(self, constant: SSAValue, test: Callable[[Array], bool]) -> bool:
        """Return whether a constant's elements pass a test. Those too costly to evaluate do not.

        `ngraph-opt` has no weights to look at, so it shows what would be done with ordinary ones.
        """
        values = self.values(constant)
        return not self._has_weights if values is None else test(values)

    def _evaluate(self, op: axes.AxesOp) -> Array | None:
        operands = [values for x in op.operands if (values := self._values[x]) is not None]
        if isinstance(op, axes.WeightOp):
            return self._weights.get(op.key.data) if size_hint(op.type.size) <= MAX_EVALUATED else None
        if len(operands) < len(op.operands) or not self._allowance.try_reserve(op):
            return None
        try:
            return op.evaluate(operands, {})
        except ValueFailure:  # The call reports it.
            return None

    def beside(self, op: axes.ElementwiseOp) -> tuple[SSAValue, SSAValue] | None:
        """x and c, if the op applies a constant to a value that is not one, as `x - c` or `c * x` do."""
        if len(op.inputs) != 2:
            return None
        x, c = op.inputs[::-1] if op.commutes and op.inputs[0] in self else op.inputs
        fits = c in self and x not in self and set(op.type.names) == set(axes.type_of(x).names)
        return (x, c) if fits and op.needs_no_check else None


def elements(value: SSAValue) -> Named | None:
    """Those of an inline constant."""
    return value.owner.meaning([], {}) if isinstance(value.owner, axes.ConstantOp) else None


def splat(value: SSAValue) -> Array | None:
    """The one number that fills a constant."""
    return value.owner.array if isinstance(value.owner, axes.ConstantOp) and value.owner.is_splat else None


def is_moderate(factors: Array | float) -> bool:
    sizes = np.abs(factors)
    return bool(np.all((sizes >= 1 / MODERATE) & (sizes <= MODERATE)))


def is_small_bias(values: Array) -> bool:
    """Return whether a bias may move. A large one may centre an operand that would swamp other terms."""
    return bool(np.all(np.abs(values) <= SPREAD))


def combine_in_place(a: SSAValue, b: SSAValue) -> bool:
    """Whether an elementwise op on two constants gives one that is no larger than they are."""
    return long_axes(a) <= long_axes(b) or long_axes(b) <= long_axes(a)
