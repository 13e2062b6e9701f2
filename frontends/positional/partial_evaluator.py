"""What can be told of a tensor's elements while importing. This turns shape arithmetic into lengths."""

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
from ngraph.frontends.positional.arithmetic import Arithmetic
from ngraph.frontends.positional.shapes import Integer, Invalid, dtype_of, fixed, names_of, shape_of
from ngraph.support.dtypes import BOOL, F32, F64, I32, I64, Array, DType, kind_of
from ngraph.transforms.axes.analysis.folding_budget import Allowance

MAX_EVALUATED = 2**24
"""Elements in a constant that importing works out, or terms in its sums."""
MAX_EVALUATED_IN_ALL = 2**26
MAX_LISTED = 2**14
"""Elements in a tensor of lengths, positions or axes."""
MAX_SYMBOLIC = 64
"""Elements in a tensor that may hold lengths."""
MAX_SPELLING = 300
"""Characters in a length. A longer one is left for the call to compute, since it could double at each op."""

_EXACT_UP_TO = {BOOL: None, I64: None, I32: 2**31 - 1, F32: 2**24, F64: 2**53}
_KEEP_WHOLE_NUMBERS = ("cast", "stop_gradient", "floor", "ceil", "round")


def _is_small(x: SSAValue) -> bool:
    size = type_of(x).size
    return isinstance(size, int) and size <= MAX_SYMBOLIC and not symbols(shape_of(x))


class PartialEvaluator(Arithmetic):
    def __init__(self, named: AxesBuilder, entry: Block, least: int, prefix: str) -> None:
        super().__init__(named, least)
        self._entry, self._prefix = entry, prefix
        self._values: dict[SSAValue, Array | None] = {}
        """Of the tensor's dtype if all is known. Otherwise each element is a number, a length or None."""
        self._allowance = Allowance(MAX_EVALUATED, MAX_EVALUATED_IN_ALL)
        self.has_met_limit = False
        """Whether a constant is unknown only because it is too much work."""
        self._is_in_loop = False
        """Whether the innermost body is a loop's, which may take no steps."""
        self._in_scope: set[str] = set()
        self._behind: dict[str, set[int | str]] = {}
        self._used: dict[Operation, tuple[set[str], list[SSAValue]]] = {}

    def tell(self, x: SSAValue, values: Array) -> None:
        self._values[x] = values

    @contextmanager
    def inside(self, is_conditional: bool = False) -> Iterator[None]:
        """What is measured and required in a body holds only there."""
        outer = self._values, self._in_scope, self.required, self.is_conditional
        self._values, self._in_scope = dict(self._values), set(self._in_scope)
        self.required = set(self.required)
        self.is_conditional |= is_conditional
        was_in_loop = self._is_in_loop
        self._is_in_loop = not is_conditional
        try:
            yield
        finally:
            self._values, self._in_scope, self.required, self.is_conditional = outer
            self._is_in_loop = was_in_loop

    def is_in_scope(self, length: Length) -> bool:
        return all(name in self._in_scope for name in names(length) & self.measured)

    # From tensors to numbers.

    def value_of(self, x: SSAValue) -> Array | None:
        """Its elements, if every one is the same in every call."""
        values = self._elements(x)
        return None if values is None or values.dtype == object else values

    def integers(self, x: SSAValue) -> list[Integer]:
        """The elements of a small tensor of integers or bools."""
        if (count := fixed(type_of(x).size)) > MAX_LISTED:
            raise Invalid(f"a list of lengths or axes holds at most {MAX_LISTED:,} numbers, not {count:,}")
        values = self._elements(x)
        known = [None] * count if values is None else values.ravel().tolist()

        def unknown(position: int) -> SSAValue:
            if not names_of(x):
                return self._named.cast(x, I64)
            flat = self._named.merge(self._named.cast(x, I64), names_of(x), "d0")
            return self._named.item(flat, "d0", position)

        return [
            unknown(i) if n is None else n if isinstance(n, SymInt) else int(n) for i, n in enumerate(known)
        ]

    def compute(self, function: str, *operands: Integer) -> Integer:
        """An elementwise function of integers. A truth is 1 or 0."""
        if function == "where" and isinstance(operands[0], int):
            return operands[1 if operands[0] else 2]
        given = [x for x in operands if not isinstance(x, SSAValue)]
        if len(given) == len(operands) and (result := self._short(function, *given)) is not None:
            return result
        values = [self.tensor(x) for x in operands]
        if function in ("where", "not"):
            values[0] = self._named.cast(values[0], BOOL)
        return self._named.cast(self._named.apply(function, *values), I64)

    def tensor(self, number: Integer, dtype: DType = I64) -> SSAValue:
        """As a scalar."""
        return self._named.cast(
            number if isinstance(number, SSAValue) else self._named.length(number, I64), dtype
        )

    def length(self, number: Integer, anew: bool = False) -> Length:
        """As the length of an axis, measured in mid-call if need be. A negative one fails the call.

        With `anew` it is measured anyway, to give a long expression a short name.
        """
        known = self.integers(number)[0] if isinstance(number, SSAValue) and not anew else number
        if not isinstance(known, SSAValue) and not anew:
            return known
        number = self.tensor(number)
        length = self._named.measure(number, f"{self._prefix}{len(self.measured)}")
        self.measured.add(name := as_variable(length) or "")
        self._behind[name] = self.behind(number)
        self._in_scope.add(name)
        self._values[number] = np.array(length, object)
        return length

    def check(self, condition: SSAValue, message: str) -> None:
        """Fail the call unless a bool is true throughout."""
        holds = self._named.cast(self._named.reduce("min", condition, names_of(condition)), I64)
        self.require(self.length(holds) - 1, message)

    def behind(self, unknown: Integer) -> set[int | str]:
        """The positions of the function's arguments that it depends on, and the free lengths."""
        found: set[int | str] = set()
        used = set() if isinstance(unknown, SSAValue) else set(names(unknown))
        pending, seen = [unknown] if isinstance(unknown, SSAValue) else [], set()
        while pending:
            if (x := pending.pop()) in seen:
                continue
            seen.add(x)
            if (values := self._values.get(x)) is not None and values.dtype != object:
                continue
            if values is not None and None not in (known := values.ravel().tolist()):
                used.update(*(n.names for n in known if isinstance(n, SymInt)))
            elif isinstance(x.owner, Operation):
                lengths, values_used = self._used_by(x.owner)
                used |= lengths
                pending += values_used
            elif isinstance(x, BlockArgument) and x.owner is self._entry:
                found.add(x.index)
        return found.union(*(self._behind.get(name, {name}) for name in used))

    def _used_by(self, op: Operation) -> tuple[set[str], list[SSAValue]]:
        """Kept, since a loop may have many results, and a long body."""
        if op not in self._used:
            lengths = set[str]().union(*(symbols(each.lengths_used()) for each in axes.tensor_ops(op)))
            self._used[op] = lengths, [*op.operands, *axes.captured(op)]
        return self._used[op]

    # Evaluation.

    def _elements(self, x: SSAValue) -> Array | None:
        pending = [x]
        while pending:
            op = (value := pending[-1]).owner
            if value in self._values:
                pending.pop()
            elif not isinstance(op, axes.AxesOp) or self._is_hopeless(op):
                self._values[value] = None
            elif unseen := [operand for operand in op.operands if operand not in self._values]:
                pending.append(unseen[0])
            else:
                try:
                    self._values[value] = self._evaluate(op)
                except scalars.ValueFailure as error:
                    if not self._is_in_loop:  # A branch turns this into a check of its condition.
                        raise Invalid(str(error)) from None
                    self._values[value] = None  # The call fails if it takes a step.
        return self._values[x]

    def _is_hopeless(self, op: axes.AxesOp) -> bool:
        if isinstance(op, axes.LengthOp):
            return not _is_small(op.result)
        if isinstance(op, axes.WeightOp | axes.GradOp) or symbols(op.lengths_used()):
            return True
        has_unknown = any(self._values.get(x, 0) is None for x in op.operands)
        return has_unknown and not all(map(_is_small, (op.result, *op.operands)))

    def _evaluate(self, op: axes.AxesOp) -> Array | None:
        given = [self.value_of(x) for x in op.operands]
        known = [values for values in given if values is not None]
        if len(known) == len(given) and not symbols(op.lengths_used()):
            if self._allowance.try_reserve(op):
                return op.evaluate(known, {})
            self.has_met_limit = True
            return None
        if not all(map(_is_small, (op.result, *op.operands))) or (result := self._partly(op)) is None:
            return None
        values = np.broadcast_to(result.aligned(op.type.names), [*map(fixed, op.type.shape)]).astype(object)
        is_whole = not any(n is None or isinstance(n, SymInt) for n in values.flat)
        return values.astype(op.type.dtype) if is_whole else values

    def _partly(self, op: axes.AxesOp) -> Named | None:
        """An op's meaning on elements that may be lengths, or unknown."""

        def objects(x: SSAValue) -> Named:
            values = self._values[x]
            unknown = np.full([*map(fixed, shape_of(x))], None)
            return Named(unknown if values is None else values.astype(object), names_of(x))

        match op:
            case axes.LengthOp():
                return Named(np.array(self._held(op.value.data, op.type.dtype), object), ())
            case axes.ViewOp() | axes.ConcatOp():
                return op.meaning([*map(objects, op.operands)], {})
            case axes.GatherOp():
                indices = [Named(v, names_of(x)) for x in op.indices if (v := self.value_of(x)) is not None]
                return (
                    op.meaning([objects(op.table), *indices], {}) if len(indices) == len(op.indices) else None
                )
            case axes.ElementwiseOp():
                element = partial(self._element, op.function, [*map(dtype_of, op.operands)], op.type.dtype)
                operands = [objects(x).aligned(op.type.names) for x in op.operands]
                return Named(
                    np.array(np.frompyfunc(element, len(operands), 1)(*operands), object), op.type.names
                )
            case axes.ReduceOp() if type_of(op.x).size:
                x, dtype = objects(op.x), op.type.dtype
                element = partial(
                    self._element, scalars.REDUCTIONS[op.kind.data].function, [dtype] * 2, dtype
                )
                values = x.values
                for axis in sorted(x.axes(op.over.data), reverse=True):
                    values = np.array(np.frompyfunc(element, 2, 1).reduce(values, axis), object)
                return Named(values, x.others(op.over.data))
        return None

    def _element(self, function: str, dtypes: list[DType], dtype: DType, *x: Any) -> Any:
        if function == "where" and x[0] is not None and not isinstance(x[0], SymInt):
            return x[1 if x[0] else 2]
        if None in x:
            return None
        if not any(isinstance(n, SymInt) for n in x):
            with np.errstate(all="ignore"):
                return scalars.apply(function, [*map(np.array, x, dtypes)], dtype).item()
        if not all(isinstance(n, SymInt) or float(n).is_integer() for n in x):
            return None
        whole = [n if isinstance(n, SymInt) else int(n) for n in x]
        if function in _KEEP_WHOLE_NUMBERS:
            return self._short("not_equal", whole[0], 0) if dtype == BOOL else self._held(whole[0], dtype)
        is_bitwise = function in ("and", "or", "xor", "not") and dtype != BOOL
        if is_bitwise or (function in ("div", "floor_div", "mod") and kind_of(dtype) == "f"):
            return None
        return self._held(self._short(function, *whole), dtype)

    def _short(self, function: str, *operands: Length) -> Length | None:
        result = self.apply(function, *operands)
        return result if len(str(result)) <= MAX_SPELLING else None

    def _held(self, value: Length | None, dtype: DType) -> Length | None:
        """A length, if a type holds it exactly."""
        if value is None or dtype not in _EXACT_UP_TO:
            return None
        if (limit := _EXACT_UP_TO[dtype]) is None:
            return value
        if isinstance(value, int) or not self.is_free(value):
            return value if isinstance(value, int) and abs(value) <= limit else None
        for slack in (limit - value, limit + value):
            self.require(slack, f"a length, {value}, is more than {dtype} holds exactly")
        return value
