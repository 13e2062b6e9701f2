"""The partial evaluator, which works out a tensor's elements while importing.

Models compute shapes with tensor ops, as in `Reshape(x, Concat(Gather(Shape(x), 0), [-1]))`, but the IR's
types need symbolic lengths. So the importer emits such ops as usual, and asks the evaluator for their
elements when it needs a shape. Here the answer is `[N, -1]`, and the ops are later removed as dead.

A tensor of constants is evaluated by its ops' NumPy meanings. A small tensor may also hold symbolic lengths
and unknown elements. If a length turns out to be unknown, an `axes.measure` op reads it in mid-call, and it
becomes a data-dependent dimension.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import Length, SymInt, as_variable, names, symbols
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.base import Named
from ngraph.frontends.positional.integer_expr import IntegerExpr
from ngraph.frontends.positional.length_arithmetic import LengthArithmetic
from ngraph.frontends.positional.shapes import Integer, Invalid, as_static, dtype_of, names_of, shape_of
from ngraph.support.dtypes import BOOL, F32, F64, I32, I64, Array, DType, kind_of
from ngraph.transforms.axes.analysis.folding_budget import FoldingBudget

MAX_EVALUATED = 2**24
"""The most work spent on evaluating one op, counted in elements or in the terms of its sums."""
MAX_EVALUATED_IN_ALL = 2**26
"""The most work spent on evaluating a whole model's ops."""
MAX_LISTED = 2**14
"""The most elements in a tensor that lists lengths, positions or axes."""
MAX_SYMBOLIC = 64
"""The most elements in a tensor that is evaluated symbolically."""
MAX_EXPRESSION_CHARACTERS = 300
"""The longest symbolic result. An expression could double at each op, so a longer one is left to the call."""

_MAX_EXACT_INTEGER = {BOOL: None, I64: None, I32: 2**31 - 1, F32: 2**24, F64: 2**53}
"""The types that may hold a symbolic length, with the largest that each holds exactly. None is no limit."""
_IDENTITY_ON_INTEGERS = ("cast", "stop_gradient", "floor", "ceil", "round")
"""The elementwise functions that leave a whole number as it is, if the result's type holds it."""


def _is_small(x: SSAValue) -> bool:
    """Tell whether a tensor has a static shape that is small enough for symbolic evaluation."""
    size = type_of(x).size
    return isinstance(size, int) and size <= MAX_SYMBOLIC and not symbols(shape_of(x))


def _static_shape(x: SSAValue) -> list[int]:
    return [as_static(length) for length in shape_of(x)]


class PartialEvaluator(LengthArithmetic):
    """A lazy evaluator of one function's tensors, which also converts between tensors and lengths.

    `LengthArithmetic` supplies the guards, such as `require(n, message)` for n >= 0, and `measured`, the
    names of the data-dependent dimensions. An `Integer` is a constant, a symbolic length, or an i64 scalar in
    the IR. The last kind is called unknown.
    """

    def __init__(self, named: AxesBuilder, entry: Block, min_length: int, prefix: str) -> None:
        """`entry` is the function's body. The names of data-dependent dimensions start with `prefix`."""
        super().__init__(named, min_length)
        self._entry = entry
        self._prefix = prefix
        self._values: dict[SSAValue, Array | None] = {}
        """The elements of each tensor evaluated so far, or None if nothing is known of them.

        A constant has an array of its own dtype. Any other tensor has an array of objects, in which each
        element is a number, a symbolic length, or None for unknown.
        """
        self._allowance = FoldingBudget(MAX_EVALUATED, MAX_EVALUATED_IN_ALL)
        self.hit_work_limit = False
        """Whether some constant is unknown only because evaluating it is too much work."""
        self._is_in_loop = False
        """Whether the innermost body is a loop's, which may run for no steps."""
        self._measured_in_scope: set[str] = set()
        """The data-dependent dimensions that were measured in this body, or in one around it."""
        self._measured_dependencies: dict[str, set[int | str]] = {}
        """The result of `dependencies` for each data-dependent dimension."""
        self._cached_uses: dict[Operation, tuple[set[str], list[SSAValue]]] = {}
        """The result of `_uses` for each op."""

    def record(self, x: SSAValue, values: Array) -> None:
        """Record the elements of a tensor that could not be evaluated from its op, such as a weight."""
        self._values[x] = values

    @contextmanager
    def nested_scope(self, is_conditional: bool = False) -> Iterator[None]:
        """Enter a loop's body, or a branch if `is_conditional`. Its measures and guards hold only inside."""
        outer = self._values, self._measured_in_scope, self._required, self._is_conditional, self._is_in_loop
        self._values = dict(self._values)
        self._measured_in_scope = set(self._measured_in_scope)
        self._required = set(self._required)
        self._is_conditional |= is_conditional
        self._is_in_loop = not is_conditional
        try:
            yield
        finally:
            self._values, self._measured_in_scope, self._required, self._is_conditional, self._is_in_loop = (
                outer
            )

    def is_in_scope(self, length: Length) -> bool:
        """Tell whether a length may be used here, which is false if it was measured in a body that ended."""
        return (names(length) & self.measured) <= self._measured_in_scope

    # Converting between tensors, integers and lengths.

    def value_of(self, x: SSAValue) -> Array | None:
        """Return the elements of a constant tensor, or None if some element is not known to be constant."""
        values = self._elements(x)
        return None if values is None or values.dtype == object else values

    def integers(self, x: SSAValue) -> list[Integer]:
        """Return the elements of a tensor of integers or bools. Each unknown one is extracted by ops."""
        count = as_static(type_of(x).size)
        if count > MAX_LISTED:
            raise Invalid(f"a list of lengths or axes holds at most {MAX_LISTED:,} numbers, not {count:,}")
        values = self._elements(x)
        elements = [None] * count if values is None else values.ravel().tolist()
        integers: list[Integer] = []
        for position, element in enumerate(elements):
            if element is None:
                integers.append(self._extract(x, position))
            elif isinstance(element, SymInt):
                integers.append(element)
            else:
                integers.append(int(element))
        return integers

    def _extract(self, x: SSAValue, position: int) -> SSAValue:
        """Emit the ops that read the element at a row-major position, as an i64 scalar."""
        x = self._named.cast(x, I64)
        if not names_of(x):
            return x
        flat = self._named.merge(x, names_of(x), "d0")
        return self._named.item(flat, "d0", position)

    def expr(self, number: Integer) -> IntegerExpr:
        """Wrap an integer so that Python's operators compute with it."""
        return IntegerExpr(number, self)

    def compute(self, function: str, *operands: Integer) -> Integer:
        """Apply an elementwise function to integers: symbolically if possible, and otherwise by an op."""
        if function == "where" and isinstance(operands[0], int):
            condition, if_true, if_false = operands
            return if_true if condition else if_false
        lengths = [x for x in operands if not isinstance(x, SSAValue)]
        if len(lengths) == len(operands):
            result = self._apply_if_short(function, *lengths)
            if result is not None:
                return result
        values = [self.tensor(x) for x in operands]
        # Conditions are held as the integers 1 and 0, but these two ops need a bool.
        if function in ("where", "not"):
            values[0] = self._named.cast(values[0], BOOL)
        return self._named.cast(self._named.apply(function, *values), I64)

    def tensor(self, number: Integer, dtype: DType = I64) -> SSAValue:
        """Return an integer as a scalar tensor."""
        scalar = number if isinstance(number, SSAValue) else self._named.length(number, I64)
        return self._named.cast(scalar, dtype)

    def length(self, number: Integer, force_measure: bool = False) -> Length:
        """Return an integer as the length of an axis.

        An unknown integer becomes a data-dependent dimension, and fails the call if it is negative. With
        `force_measure` so does a known one, which gives a long expression a short name.
        """
        if not force_measure:
            evaluated = self.integers(number)[0] if isinstance(number, SSAValue) else number
            if not isinstance(evaluated, SSAValue):
                return evaluated
        scalar = self.tensor(number)
        length = self._named.measure(scalar, f"{self._prefix}{len(self.measured)}")
        name = as_variable(length)
        assert name is not None
        self.measured.add(name)
        self._measured_dependencies[name] = self.dependencies(scalar)
        self._measured_in_scope.add(name)
        # The scalar now evaluates to the new symbol, so asking again gives the same dimension.
        self._values[scalar] = np.array(length, object)
        return length

    def check(self, condition: SSAValue, message: str) -> None:
        """Fail the call, or the import if it can tell, unless every element of a bool tensor is true."""
        all_true = self._named.reduce("min", condition, names_of(condition))
        # Guards test only lengths, so the bool becomes a length of 1 or 0, measured in mid-call if need be.
        self.require(self.length(self._named.cast(all_true, I64)) - 1, message)

    # Finding what to specialize on.

    def dependencies(self, unknown: Integer) -> set[int | str]:
        """Return what an integer depends on: arguments, by position, and dynamic dimensions, by name."""
        if isinstance(unknown, SSAValue):
            arguments, dimensions = self._trace_back(unknown)
        else:
            arguments, dimensions = set(), set(names(unknown))
        found: set[int | str] = set(arguments)
        for name in dimensions:
            found |= self._measured_dependencies.get(name, {name})
        return found

    def _trace_back(self, root: SSAValue) -> tuple[set[int], set[str]]:
        """Return the positions of the function arguments, and the dimensions, that a tensor is made from."""
        arguments: set[int] = set()
        dimensions: set[str] = set()
        worklist = [root]
        seen = set()
        while worklist:
            x = worklist.pop()
            if x in seen:
                continue
            seen.add(x)
            values = self._values.get(x)
            # A constant depends on nothing, and a tensor with no unknown element only on its symbols.
            if values is not None and values.dtype != object:
                continue
            elements = [None] if values is None else values.ravel().tolist()
            if None not in elements:
                dimensions.update(*(n.names for n in elements if isinstance(n, SymInt)))
            elif isinstance(x.owner, Operation):
                used_dimensions, used_values = self._uses(x.owner)
                dimensions |= used_dimensions
                worklist += used_values
            elif isinstance(x, BlockArgument) and x.owner is self._entry:
                arguments.add(x.index)
        return arguments, dimensions

    def _uses(self, op: Operation) -> tuple[set[str], list[SSAValue]]:
        """Return the dimensions and the values that an op uses, those in its regions included."""
        # A loop may have many results and a long body, so it is walked only once.
        if op not in self._cached_uses:
            dimensions: set[str] = set()
            for inner in axes.tensor_ops(op):
                dimensions.update(symbols(inner.lengths_used()))
            self._cached_uses[op] = dimensions, [*op.operands, *axes.captured_values(op)]
        return self._cached_uses[op]

    # Evaluation.

    def _elements(self, x: SSAValue) -> Array | None:
        """Evaluate a tensor after its operands, and return its entry in `_values`."""
        stack = [x]  # Chains of ops are too long for recursion.
        while stack:
            value = stack[-1]
            op = value.owner
            if value in self._values:
                stack.pop()
            elif not isinstance(op, axes.AxesOp) or self._is_unknowable(op):
                self._values[value] = None
            elif unevaluated := [operand for operand in op.operands if operand not in self._values]:
                stack.append(unevaluated[0])
            else:
                try:
                    self._values[value] = self._evaluate(op)
                except scalars.ValueFailure as error:
                    # Inside a branch, `control.branch` turns the error into a check of its condition.
                    if not self._is_in_loop:
                        raise Invalid(str(error)) from None
                    self._values[value] = None  # The call fails only if the loop takes a step.
        return self._values[x]

    def _is_unknowable(self, op: axes.AxesOp) -> bool:
        """Tell whether an op's result is sure to be unknown, so that its other operands can be skipped."""
        if isinstance(op, axes.LengthOp):
            return not _is_small(op.result)
        # A weight is known only through `record`, and a gradient only after autodiff. An op that uses a
        # symbolic length has no fixed array of elements to compute.
        if isinstance(op, axes.WeightOp | axes.GradOp) or symbols(op.lengths_used()):
            return True
        has_unknown_operand = any(x in self._values and self._values[x] is None for x in op.operands)
        return has_unknown_operand and not all(map(_is_small, (op.result, *op.operands)))

    def _evaluate(self, op: axes.AxesOp) -> Array | None:
        """Return the entry in `_values` for an op whose operands have been evaluated."""
        constants = [values for values in map(self.value_of, op.operands) if values is not None]
        if len(constants) == len(op.operands) and not symbols(op.lengths_used()):
            # The op is evaluated only if its work fits in what is left of the two `MAX_EVALUATED` limits.
            if self._allowance.try_reserve(op):
                return op.evaluate(constants, {})
            self.hit_work_limit = True
            return None
        if not all(map(_is_small, (op.result, *op.operands))):
            return None
        result = self._evaluate_symbolically(op)
        if result is None:
            return None
        values = np.broadcast_to(result.aligned(op.type.names), _static_shape(op.result)).astype(object)
        is_constant = not any(n is None or isinstance(n, SymInt) for n in values.flat)
        return values.astype(op.type.dtype) if is_constant else values

    def _evaluate_symbolically(self, op: axes.AxesOp) -> Named | None:
        """Evaluate an op on arrays of objects. None means that there is no rule for the op.

        A `Named` is an array with its axes' names, and `op.meaning` computes an op on those with NumPy.
        """
        match op:
            case axes.LengthOp():
                return Named(np.array(self._if_exact_in(op.value.data, op.type.dtype), object), ())
            case axes.ViewOp() | axes.ConcatOp():
                return op.meaning([self._as_objects(x) for x in op.operands], {})
            case axes.GatherOp():
                indices = []
                for x in op.indices:
                    values = self.value_of(x)
                    if values is None:
                        return None
                    indices.append(Named(values, names_of(x)))
                return op.meaning([self._as_objects(op.table), *indices], {})
            case axes.ElementwiseOp():
                operands = [self._as_objects(x).aligned(op.type.names) for x in op.operands]
                ufunc = self._ufunc(op.function, [dtype_of(x) for x in op.operands], op.type.dtype)
                return Named(np.array(ufunc(*operands), object), op.type.names)
            case axes.ReduceOp() if type_of(op.x).size:  # The ufunc has no identity for an empty tensor.
                operand = self._as_objects(op.x)
                dtype = op.type.dtype
                ufunc = self._ufunc(scalars.REDUCTIONS[op.kind.data].function, [dtype, dtype], dtype)
                reduced = operand.values
                for axis in sorted(operand.axes(op.over.data), reverse=True):
                    reduced = np.array(ufunc.reduce(reduced, axis), object)
                return Named(reduced, operand.others(op.over.data))
        return None

    def _as_objects(self, x: SSAValue) -> Named:
        """Return an evaluated tensor as an array of objects, in which None is an unknown element."""
        values = self._values[x]
        objects = np.full(_static_shape(x), None) if values is None else values.astype(object)
        return Named(objects, names_of(x))

    def _ufunc(self, function: str, operand_dtypes: list[DType], dtype: DType) -> Any:
        """Return a NumPy ufunc that applies an elementwise function to arrays of objects."""
        on_elements = partial(self._apply_to_elements, function, operand_dtypes, dtype)
        return np.frompyfunc(on_elements, len(operand_dtypes), 1)

    def _apply_to_elements(
        self, function: str, operand_dtypes: list[DType], dtype: DType, *elements: Any
    ) -> Any:
        """Apply an elementwise function to numbers, symbolic lengths and None, which means unknown."""
        if function == "where":  # A constant condition decides it, even if the other side is unknown.
            condition, if_true, if_false = elements
            if condition is not None and not isinstance(condition, SymInt):
                return if_true if condition else if_false
        if None in elements:
            return None
        if not any(isinstance(n, SymInt) for n in elements):
            with np.errstate(all="ignore"):
                operands = [np.array(n, each) for n, each in zip(elements, operand_dtypes, strict=True)]
                return scalars.apply(function, operands, dtype).item()

        # Some operand is symbolic, and length expressions have only integer arithmetic.
        if not all(isinstance(n, SymInt) or float(n).is_integer() for n in elements):
            return None
        lengths = [n if isinstance(n, SymInt) else int(n) for n in elements]
        if function in _IDENTITY_ON_INTEGERS:
            if dtype == BOOL:
                return self._apply_if_short("not_equal", lengths[0], 0)
            return self._if_exact_in(lengths[0], dtype)
        # The symbolic rules take these four functions as logical ones, and round every quotient.
        is_bitwise = function in ("and", "or", "xor", "not") and dtype != BOOL
        divides_floats = function in ("div", "floor_div", "mod") and kind_of(dtype) == "f"
        if is_bitwise or divides_floats:
            return None
        return self._if_exact_in(self._apply_if_short(function, *lengths), dtype)

    def _apply_if_short(self, function: str, *operands: Length) -> Length | None:
        """Apply a function to lengths. None means that the result has no expression, or only a long one."""
        result = self._apply_symbolically(function, *operands)
        return result if len(str(result)) <= MAX_EXPRESSION_CHARACTERS else None

    def _if_exact_in(self, value: Length | None, dtype: DType) -> Length | None:
        """Return a length if a type holds it exactly, which may take a guard, and otherwise None."""
        if value is None or dtype not in _MAX_EXACT_INTEGER:
            return None
        limit = _MAX_EXACT_INTEGER[dtype]
        if limit is None:
            return value
        if isinstance(value, int):
            return value if abs(value) <= limit else None
        if not self.is_known_at_entry(value):
            return None  # Nothing may be assumed about the size of a data-dependent dimension.
        for slack in (limit - value, limit + value):
            self.require(slack, f"a length, {value}, is more than {dtype} holds exactly")
        return value
