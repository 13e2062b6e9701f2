"""Helpers that move an op between the 16-bit float types, f16 and bf16, and f32.

To *widen* is to convert to f32. To *narrow* is to rebuild an f32 value in the 16-bit type that it came from.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation, SSAValue

from ngraph.dialects import scalars
from ngraph.dialects.tensor_axes.base import AxesOp, TensorType, type_of
from ngraph.dialects.tensor_axes.bits import BitcastOp
from ngraph.dialects.tensor_axes.builder import AxesBuilder
from ngraph.dialects.tensor_axes.elementwise import CastOp, ElementwiseOp
from ngraph.dialects.tensor_axes.indexing import IndexedOp, ScatterOp
from ngraph.dialects.tensor_axes.leaves import ConstantOp, WeightOp
from ngraph.dialects.tensor_axes.updating import UpdateSliceOp
from ngraph.dialects.tensor_axes.views import PadOp
from ngraph.support.dtypes import F32, HALVES, Array, DType, accumulator_of, widened

MAX_MOVES = 32
"""The longest chain of data movements that narrowing looks through."""


def moves_data(op: Operation) -> bool:
    """Tell whether an op only selects or rearranges its operands' elements."""
    # `scalars.MOVING` and `ONLY_MOVES` mark the ops that do no arithmetic, but three ops need correcting.
    # A cast and a bitcast are marked, yet change values. A pad is not, yet only adds copies of its fill.
    if isinstance(op, ElementwiseOp):
        return op.function in scalars.MOVING and not isinstance(op, CastOp)
    if isinstance(op, BitcastOp):
        return False
    return isinstance(op, PadOp) or overwrites(op) or (isinstance(op, AxesOp) and op.ONLY_MOVES)


def overwrites(op: Operation) -> bool:
    """Tell whether an op gives its first operand, with some of the elements replaced."""
    return isinstance(op, UpdateSliceOp) or (isinstance(op, ScatterOp) and op.reduction is None)


def is_arithmetic(op: Operation) -> bool:
    """Tell whether an op computes new numbers, rather than holding, moving or converting them."""
    if isinstance(op, ConstantOp | WeightOp | CastOp | BitcastOp):
        return False
    return isinstance(op, AxesOp) and not moves_data(op)


def has_halves(op: Operation) -> bool:
    """Tell whether any operand or result of an op is a 16-bit float."""
    return any(type_of(x).dtype in HALVES for x in (*op.operands, *op.results))


def rebuild(build: AxesBuilder, op: AxesOp, operands: Sequence[SSAValue], dtype: DType) -> SSAValue:
    """Build a copy of an op on other operands, with `dtype` as its result's element type."""
    type = TensorType.of(op.type.lengths, dtype)
    return build.make(op.__class__, operands, type, **op.properties)


def compute_in_f32(build: AxesBuilder, op: AxesOp) -> SSAValue:
    """Build an op again with its 16-bit operands widened, and return the unrounded result."""
    return rebuild(build, op, [build.widen(x) for x in op.operands], widened(op.type.dtype))


def round_result(build: AxesBuilder, y: SSAValue, dtype: DType) -> SSAValue:
    """Round the f32 result of an operator whose operands were widened from a 16-bit type.

    An operator that is a single op stays in that type, since an op rounds only once anyway.
    """
    # If y is one arithmetic op on widened values, apart from data movements, that op is rebuilt in `dtype`.
    # Otherwise `narrow` gives None, and y is rounded by a cast.
    return Narrower(build, dtype).narrow(y, may_round=True) or build.convert(y, dtype)


class Narrower:
    """A rewriter that rebuilds in a narrow type the values that were widened from it and then only moved.

    The narrow type is a 16-bit float that was widened to f32, or a byte that was widened to i32.
    """

    def __init__(self, build: AxesBuilder, dtype: DType) -> None:
        self._build = build
        self._dtype = dtype
        self._wide = accumulator_of(dtype)
        self._narrowed: dict[tuple[SSAValue, bool], SSAValue | None] = {}

    def narrow(self, x: SSAValue, may_round: bool = False, depth: int = MAX_MOVES) -> SSAValue | None:
        """Return x in the narrow type, or None if that would change its value.

        With `may_round`, one arithmetic op may lie on the way, and its result is rounded. `depth` is how many
        more ops may be looked through.
        """
        if type_of(x).dtype != self._wide:  # An index or a condition is used as it is.
            return x
        key = (x, may_round)
        if key not in self._narrowed:
            self._narrowed[key] = self._rebuild(x, may_round, depth) if depth else None
        return self._narrowed[key]

    def _rebuild(self, x: SSAValue, may_round: bool, depth: int) -> SSAValue | None:
        """Build the producer of x again on narrowed operands, or return None if one cannot be narrowed."""
        op = x.owner
        if isinstance(op, CastOp):
            (source,) = op.inputs
            is_widening = type_of(source).dtype == self._dtype
            return self._build.reorder(source, op.type.names) if is_widening else None
        if isinstance(op, ConstantOp):
            type = TensorType.of(op.type.lengths, self._dtype)
            return self._build.full(op.array, type) if self._is_representable(op.array) else None
        if isinstance(op, PadOp) and not self._is_representable(op.fill.data.array(self._wide)):
            return None
        if not isinstance(op, AxesOp) or not op.operands:
            return None
        if isinstance(op, IndexedOp) and self._wide != F32:  # Its indices would be taken for data.
            return None
        # An op with no f32 operand was not computed from widened values, so it is not narrowed.
        rounds_here = may_round and is_arithmetic(op) and any(type.dtype == F32 for type in op.input_types)
        if not (moves_data(op) or rounds_here):
            return None
        # Only one op may round, so the permission passes through data movements and ends at that op.
        operands = []
        for operand in op.operands:
            narrow = self.narrow(operand, may_round=may_round and moves_data(op), depth=depth - 1)
            if narrow is None:
                return None
            operands.append(narrow)
        return rebuild(self._build, op, operands, self._dtype)

    def _is_representable(self, values: Array) -> bool:
        """Tell whether the narrow type holds some wide values exactly."""
        with np.errstate(over="ignore"):
            return np.array_equal(values.astype(self._dtype).astype(self._wide), values, equal_nan=True)
