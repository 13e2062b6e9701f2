"""Rewriting ops between 16-bit floats and f32."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation, SSAValue

from ngraph.dialects import scalars
from ngraph.dialects.tensor_axes.base import AxesOp, TensorType, type_of
from ngraph.dialects.tensor_axes.bits import BitcastOp
from ngraph.dialects.tensor_axes.builder import AxesBuilder
from ngraph.dialects.tensor_axes.elementwise import CastOp, ElementwiseOp
from ngraph.dialects.tensor_axes.leaves import ConstantOp, WeightOp
from ngraph.dialects.tensor_axes.views import PadOp
from ngraph.support.dtypes import F32, HALVES, Array, DType, widened

MAX_MOVES = 32
"""The longest chain of data movements that narrowing looks through."""


def moves_data(op: Operation) -> bool:
    """Return whether an op only selects or rearranges its operands' elements."""
    if isinstance(op, ElementwiseOp):
        return op.function in scalars.MOVING and not isinstance(op, CastOp)
    if isinstance(op, BitcastOp):
        return False
    return isinstance(op, PadOp) or (isinstance(op, AxesOp) and op.ONLY_MOVES)


def is_arithmetic(op: Operation) -> bool:
    """Return whether an op computes new numbers, rather than holding, moving or converting them."""
    if isinstance(op, ConstantOp | WeightOp | CastOp | BitcastOp):
        return False
    return isinstance(op, AxesOp) and not moves_data(op)


def has_halves(op: Operation) -> bool:
    """Return whether any operand or result of an op is a 16-bit float."""
    return any(type_of(x).dtype in HALVES for x in (*op.operands, *op.results))


def rebuild(build: AxesBuilder, op: AxesOp, operands: Sequence[SSAValue], dtype: DType) -> SSAValue:
    """Build an op again, on operands and with a result of another float type."""
    type = TensorType.of(op.type.lengths, dtype)
    return build.make(op.__class__, operands, type, **op.properties)


def compute_in_f32(build: AxesBuilder, op: AxesOp) -> SSAValue:
    """Build an op again with its 16-bit operands widened, and return the unrounded result."""
    return rebuild(build, op, [build.widen(x) for x in op.operands], widened(op.type.dtype))


def round_result(build: AxesBuilder, y: SSAValue, dtype: DType) -> SSAValue:
    """Round the f32 result of an operator whose operands were widened from a 16-bit type.

    An operator that is a single op stays in that type, since an op rounds only once anyway.
    """
    return Narrower(build, dtype).narrow(y, may_round=True) or build.convert(y, dtype)


class Narrower:
    """Rebuilds in a 16-bit type the f32 values that were widened from it and then only moved."""

    def __init__(self, build: AxesBuilder, dtype: DType) -> None:
        self._build = build
        self._dtype = dtype
        self._known: dict[tuple[SSAValue, bool], SSAValue | None] = {}

    def narrow(self, x: SSAValue, may_round: bool = False, depth: int = MAX_MOVES) -> SSAValue | None:
        """Return x in the 16-bit type, or None. With `may_round`, one arithmetic op may lie on the way."""
        if type_of(x).dtype != F32:  # An index or a condition is used as it is.
            return x
        if (x, may_round) not in self._known:
            self._known[x, may_round] = self._rebuild(x, may_round, depth) if depth else None
        return self._known[x, may_round]

    def _rebuild(self, x: SSAValue, may_round: bool, depth: int) -> SSAValue | None:
        op = x.owner
        if isinstance(op, CastOp):
            (source,) = op.inputs
            is_widening = type_of(source).dtype == self._dtype
            return self._build.reorder(source, op.type.names) if is_widening else None
        if isinstance(op, ConstantOp):
            type = TensorType.of(op.type.lengths, self._dtype)
            return self._build.full(op.array, type) if self._holds(op.array) else None
        if isinstance(op, PadOp) and not self._holds(op.fill.data.array(F32)):
            return None
        if not isinstance(op, AxesOp) or not op.operands:
            return None
        if not (moves_data(op) or (may_round and is_arithmetic(op) and F32 in _dtypes(op.operands))):
            return None
        operands = []
        for operand in op.operands:
            narrow = self.narrow(operand, may_round and moves_data(op), depth - 1)
            if narrow is None:
                return None
            operands.append(narrow)
        return rebuild(self._build, op, operands, self._dtype)

    def _holds(self, values: Array) -> bool:
        with np.errstate(over="ignore"):
            return np.array_equal(values.astype(self._dtype).astype(F32), values, equal_nan=True)


def _dtypes(values: Sequence[SSAValue]) -> set[DType]:
    return {type_of(x).dtype for x in values}
