"""Constant analysis: which values are the same in every call, and what their elements are."""

from collections.abc import Callable, Mapping

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.scalars import ValueFailure
from ngraph.dialects.symbolic.lengths import size_hint, symbols
from ngraph.dialects.tensor_axes.base import Named
from ngraph.support.dtypes import Array
from ngraph.transforms.axes.analysis.folding_budget import FoldingBudget
from ngraph.transforms.axes.editing import non_unit_axes

MAX_EVALUATED = 2**18
"""The most work, in elements visited, that evaluating one op may take."""
MAX_EVALUATED_IN_ALL = 2**24
"""The most work that one analysis may spend on evaluating ops."""
MIN_COMPRESSION = 1.5
"""How many times larger than its weights a constant must be, for it to count as decoded."""
MAX_WIDENED_ELEMENTS = 2**12
"""The size up to which weights are simply stored wide."""


class Constants:
    """The set of a module's values that are the same in every call. Test one with `value in constants`.

    They are weights, inline constants, and the results of statically shaped ops on other constants.
    `weights` holds the weights' elements by key. It is None under `ngraph-opt`, which has only the IR.
    """

    def __init__(self, module: ModuleOp, weights: Mapping[str, Array] | None = None) -> None:
        self._weights = weights or {}
        self._has_weights = weights is not None
        self._evaluated: dict[SSAValue, Array | None] = {}
        self._is_constant: dict[SSAValue, bool] = {}
        self._budget = FoldingBudget(MAX_EVALUATED, MAX_EVALUATED_IN_ALL)
        # Filling the cache in program order keeps the recursion shallow: only ops made later need any.
        for op in axes.tensor_ops(module):
            for result in op.results:
                self.__contains__(result)

    def __contains__(self, value: SSAValue) -> bool:
        if value not in self._is_constant:
            op = value.owner
            self._is_constant[value] = (
                isinstance(op, axes.AxesOp)
                and all(x in self for x in op.operands)
                and not symbols(op.lengths_used())
            )
        return self._is_constant[value]

    def values(self, constant: SSAValue) -> Array | None:
        """Evaluate a constant, or return None if that is too costly, fails, or needs an unknown weight."""
        worklist = [constant]
        while worklist:
            op = worklist[-1].owner
            assert isinstance(op, axes.AxesOp)
            unevaluated = [x for x in op.operands if x not in self._evaluated]
            if unevaluated:
                worklist += unevaluated
                continue
            value = worklist.pop()
            if value not in self._evaluated:
                self._evaluated[value] = self._evaluate(op)
        return self._evaluated[constant]

    def satisfies(self, constant: SSAValue, test: Callable[[Array], bool]) -> bool:
        """Tell whether a constant's elements pass a test. A constant that cannot be evaluated fails it.

        Under `ngraph-opt`, which has no weights, such a constant passes instead. The tool then shows what
        would be done with ordinary weights.
        """
        values = self.values(constant)
        if values is None:
            return not self._has_weights
        return test(values)

    def stored_bits(self, constant: SSAValue) -> float:
        """Return the bits of weights that a constant is computed from, for each of its elements."""
        leaves = {}
        seen = {constant}
        worklist = [constant]
        while worklist:
            op = worklist.pop().owner
            assert isinstance(op, axes.AxesOp)
            if isinstance(op, axes.WeightOp):
                leaves[op.key] = size_hint(op.type.nbytes)
            worklist += set(op.operands) - seen
            seen.update(op.operands)
        return 8 * sum(leaves.values()) / max(size_hint(axes.type_of(constant).size), 1)

    def is_decoded(self, value: SSAValue) -> bool:
        """Tell whether a value is a large constant that is widened from narrower weights."""
        type = axes.type_of(value)
        if value not in self or size_hint(type.size) <= MAX_WIDENED_ELEMENTS:
            return False
        return 0 < MIN_COMPRESSION * self.stored_bits(value) <= 8 * type.dtype.itemsize

    def _evaluate(self, op: axes.AxesOp) -> Array | None:
        """Evaluate one op whose operands have been visited, or return None if it cannot be."""
        if isinstance(op, axes.WeightOp):
            is_small = size_hint(op.type.size) <= MAX_EVALUATED
            return self._weights.get(op.key.data) if is_small else None
        operands = []
        for x in op.operands:
            values = self._evaluated[x]
            if values is None:
                return None
            operands.append(values)
        if not self._budget.try_reserve(op):
            return None
        try:
            # A constant has a static shape, so there are no symbols to give values to.
            return op.evaluate(operands, {})
        except ValueFailure:  # A bad index or a division by zero is reported at run time.
            return None

    def match_constant_operand(self, op: axes.ElementwiseOp) -> tuple[SSAValue, SSAValue] | None:
        """Return `(x, c)` if the op is `f(x, c)` with only `c` constant, or else None.

        A commutative op also matches as `f(c, x)`. The constant must not add an axis to x, and the op must
        imply no run-time shape check.
        """
        if len(op.inputs) != 2:
            return None
        x, constant = op.inputs
        if op.commutes and x in self:
            x, constant = constant, x
        if constant not in self or x in self:
            return None
        if set(op.type.names) != set(axes.type_of(x).names) or not op.needs_no_check:
            return None
        return x, constant


def inline_elements(value: SSAValue) -> Named | None:
    """Return the elements of an `axes.constant`, or None for any other value."""
    # `meaning` evaluates an op from its operands and its symbols' values. None are passed here.
    return value.owner.meaning([], {}) if isinstance(value.owner, axes.ConstantOp) else None


def splat(value: SSAValue) -> Array | None:
    """Return the one number that fills an `axes.constant`, or None if the value is not such a constant."""
    op = value.owner
    return op.array if isinstance(op, axes.ConstantOp) and op.is_splat else None


def combine_without_growing(a: SSAValue, b: SSAValue) -> bool:
    """Tell whether an elementwise op on two values gives a result no larger than the larger of them.

    A row and a column, for example, would give a whole matrix.
    """
    return non_unit_axes(a) <= non_unit_axes(b) or non_unit_axes(b) <= non_unit_axes(a)
