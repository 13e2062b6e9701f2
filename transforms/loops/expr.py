"""A scalar or vector of the loops level that formulas can be written with.

    x = Expr(build, value, F32)
    exponent = x.bitcast(I32) >> 23
    return where(x < 0, -x, x).value

Each operator inserts one op, which the NumPy dtype chooses: `<` is a float, a signed or an unsigned
comparison. Functions that take several ops, such as integer division, are in scalar_functions.py.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from xdsl.dialects import arith, math
from xdsl.ir import Operation, SSAValue

from ngraph.dialects.operators import Operand, Operators
from ngraph.support.dtypes import BOOL, DType
from ngraph.transforms.loops.values import ValueBuilder, value_type

T = TypeVar("T")


class ByKind(NamedTuple, Generic[T]):
    """A row of a table, with an entry for each kind of dtype. Bools count as unsigned."""

    floating: T
    signed: T
    unsigned: T

    def choose(self, dtype: DType) -> T:
        if dtype.kind == "f":
            return self.floating
        return self.signed if dtype.kind == "i" else self.unsigned


_OPS: dict[str, ByKind[type[Operation]]] = {
    "add": ByKind(arith.AddfOp, arith.AddiOp, arith.AddiOp),
    "sub": ByKind(arith.SubfOp, arith.SubiOp, arith.SubiOp),
    "mul": ByKind(arith.MulfOp, arith.MuliOp, arith.MuliOp),
    "max": ByKind(arith.MaximumfOp, arith.MaxSIOp, arith.MaxUIOp),
    "min": ByKind(arith.MinimumfOp, arith.MinSIOp, arith.MinUIOp),
}
_BITWISE_OPS: dict[str, type[Operation]] = {"and": arith.AndIOp, "or": arith.OrIOp, "xor": arith.XOrIOp}
_FLOAT_OPS: dict[str, type[Operation]] = {
    "div": arith.DivfOp,
    "neg": arith.NegfOp,
    "abs": math.AbsFOp,
    "pow": math.PowFOp,
    "floor": math.FloorOp,
    "ceil": math.CeilOp,
    "round": math.RoundEvenOp,
    "sqrt": math.SqrtOp,
    "exp": math.ExpOp,
    "log": math.LogOp,
    "tanh": math.TanhOp,
    "erf": math.ErfOp,
    "sin": math.SinOp,
    "cos": math.CosOp,
    "atan": math.AtanOp,
}
_PREDICATES = {
    "equal": ByKind("oeq", "eq", "eq"),
    "not_equal": ByKind("une", "ne", "ne"),
    "less": ByKind("olt", "slt", "ult"),
    "less_equal": ByKind("ole", "sle", "ule"),
    "greater": ByKind("ogt", "sgt", "ugt"),
    "greater_equal": ByKind("oge", "sge", "uge"),
}


def _op_for(function: str, dtype: DType) -> type[Operation] | None:
    """Return the arithmetic op that computes a function on a dtype, or None if no single op does."""
    if function in _OPS:
        return _OPS[function].choose(dtype)
    return (_FLOAT_OPS if dtype.kind == "f" else _BITWISE_OPS).get(function)


def is_single_op(function: str, dtype: DType) -> bool:
    """Tell whether one op computes a function of `scalars.FUNCTIONS`, so that `Expr.apply` takes it."""
    return function == "where" or function in _PREDICATES or _op_for(function, dtype) is not None


@dataclass(frozen=True, eq=False)
class Expr(Operators):
    """An SSA value with operators. Its dtype supplies the sign that loops-level integers lack."""

    build: ValueBuilder
    value: SSAValue
    dtype: DType

    def apply(self, function: str, *operands: Operand) -> Expr:
        """Insert the op for a function. `operands` are all of its operands: this value is not added.

        This value gives the dtype that chooses the op. In a `where` it must be the condition.
        """
        values = [_unwrap(x) for x in operands]
        if function == "where":
            dtype = next(x.dtype for x in operands[1:] if isinstance(x, Expr))
            return Expr(self.build, self.build.select(self.value, *values[1:]), dtype)
        if function in _PREDICATES:
            predicate = _PREDICATES[function].choose(self.dtype)
            return Expr(self.build, self.build.compare(predicate, *values), BOOL)
        kind = _op_for(function, self.dtype)
        assert kind is not None, f"no single op computes {function} on {self.dtype}"
        return self.apply_op(kind, *operands)

    def apply_op(self, kind: type[Operation], *operands: Operand) -> Expr:
        """Insert an op whose operands and result have this value's dtype."""
        return self.wrap(self.build.apply(kind, *[_unwrap(x) for x in operands]))

    def wrap(self, value: SSAValue) -> Expr:
        """Return another value of the same dtype as an expression."""
        return Expr(self.build, value, self.dtype)

    def __lshift__(self, count: Operand) -> Expr:
        return self.apply_op(arith.ShLIOp, self, count)

    def __rshift__(self, count: Operand) -> Expr:
        """Shift right, keeping a signed value's sign. The count must be below the number of bits."""
        return self.apply_op(arith.ShRSIOp if self.dtype.kind == "i" else arith.ShRUIOp, self, count)

    def convert(self, dtype: DType) -> Expr:
        """Convert the number to another dtype. For bool and 16-bit floats, use `scalar_functions.cast`."""
        integer_side = dtype if self.dtype.kind == "f" else self.dtype
        converted = self.build.convert(self.value, value_type(dtype), unsigned=integer_side.kind in "ub")
        return Expr(self.build, converted, dtype)

    def bitcast(self, dtype: DType) -> Expr:
        """Read the same bits as another dtype. A change of sign alone inserts no op."""
        return Expr(self.build, self.build.bitcast(self.value, value_type(dtype)), dtype)


def _unwrap(operand: Operand) -> SSAValue | float:
    if isinstance(operand, Expr):
        return operand.value
    assert isinstance(operand, SSAValue | int | float)
    return operand


def fma(a: Expr, b: Operand, c: Operand) -> Expr:
    """Return `a * b + c`, as one instruction where the target has it."""
    return a.apply_op(math.FmaOp, a, b, c)


def copysign(magnitude: Expr, sign: Expr) -> Expr:
    return magnitude.apply_op(math.CopySignOp, magnitude, sign)
