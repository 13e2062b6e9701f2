"""Ops that give many values at once: a softmax, and a small linear map such as Winograd's transforms.

    %sums = kernels.mix [a:2] by [dense<[[1.0, 1.0], [1.0, -1.0]]> : tensor<2x2xf32>] {
      %0 = kernels.read %x[N, a] : f32
      kernels.yield %0
    } : f32
    kernels.stage [i:2] serial {
      %1 = kernels.pick %sums[i] : f32
      ...

Written out it would be hundreds of ops for every pass to walk. It is unrolled only when loops are made.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, DenseIntOrFPElementsAttr, TensorType, UnitAttr, f32
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, result_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import LengthAttr
from ngraph.dialects.kernels.body import BodyOp, Loop, yielded
from ngraph.dialects.symbolic.lengths import Length, size_hint
from ngraph.dialects.symbolic.ranges import stays_below
from ngraph.dialects.text.syntax import syntax
from ngraph.support.dtypes import Array

MAX_MIXED = 256


def matrices_attr(matrices: Sequence[Array]) -> ArrayAttr[DenseIntOrFPElementsAttr]:
    return ArrayAttr(
        DenseIntOrFPElementsAttr.from_list(TensorType(f32, m.shape), m.ravel().tolist()) for m in matrices
    )


@irdl_op_definition
class MixOp(Loop, BodyOp):
    """The values that its body yields, times one matrix along each axis. A factor of zero adds nothing."""

    name = "kernels.mix"
    by = prop_def(ArrayAttr[DenseIntOrFPElementsAttr])
    result = result_def(f32)
    assembly_format = "$axes (`vector` $vector^)? `by` $by $body attr-dict `:` type($result)"

    @property
    def matrices(self) -> list[Array]:
        return [np.reshape(matrix.get_values(), matrix.get_shape()) for matrix in self.by]

    @property
    def count(self) -> int:
        """Of the values that it gives."""
        return math.prod(matrix.get_shape()[0] for matrix in self.by)

    def check(self) -> None:
        self.check_axes(self.ranges())
        yielded(self)
        shapes = [tuple(matrix.get_shape()) for matrix in self.by]
        if self.vector or [shape[1:] for shape in shapes] != [(n,) for n in self.lengths.values()]:
            raise VerifyException(
                "needs one matrix for each axis, with a column for each position, and no vector"
            )
        if not 0 < math.prod(map(max, shapes)) <= MAX_MIXED or not all(map(min, shapes)):
            raise VerifyException(f"takes and gives from 1 to {MAX_MIXED} values")
        if any(m.get_element_type() != f32 for m in self.by) or not all(
            np.isfinite(matrix).all() for matrix in self.matrices
        ):
            raise VerifyException("its matrices must hold finite f32 numbers")
        _check_picked(self.result)


@irdl_op_definition
class SoftmaxOp(Loop, BodyOp):
    """`kernels.softmax [N:128] rows 6 { ... }`: that of the scores that its body yields along one axis.

    If `lenient`, it gives zeros in place of NaN, as where every score is -inf. `rows` is its schedule: how
    many keys make a register tile.
    """

    name = "kernels.softmax"
    lenient = opt_prop_def(UnitAttr)
    rows = prop_def(LengthAttr)
    result = result_def(f32)
    assembly_format = (
        "$axes (`vector` $vector^)? (`lenient` $lenient^)? `rows` $rows $body attr-dict `:` type($result)"
    )

    @property
    def count(self) -> Length:
        return self.volume

    @property
    def height(self) -> int:
        return size_hint(self.rows.data)

    def check(self) -> None:
        self.check_axes(self.ranges())
        yielded(self)
        if self.vector or len(self.lengths) != 1 or self.rows.data not in range(1, 17):
            raise VerifyException("needs one axis, from 1 to 16 rows, and no vector")
        _check_picked(self.result)


def _check_picked(values: SSAValue) -> None:
    if not all(isinstance(use.operation, PickOp) for use in values.uses):
        raise VerifyException("only kernels.pick can use its values")


@irdl_op_definition
class PickOp(BodyOp):
    """`kernels.pick %sums[4*i + j] : f32`: one of the values of a mix or a softmax, in row-major order."""

    name = "kernels.pick"
    mixed = operand_def(f32)
    position = prop_def(LengthAttr)
    result = result_def(f32)
    assembly_format = syntax("%mixed `[` $position `]` attr-dict `:` type($result)")

    @staticmethod
    def of(values: SSAValue, position: Length) -> PickOp:
        return PickOp.create(
            operands=[values], result_types=[f32], properties={"position": LengthAttr(position)}
        )

    def indices(self) -> Sequence[Length]:
        return [self.position.data]

    def map_indices(self, change: Callable[[Length], Length]) -> None:
        self.position = LengthAttr(change(self.position.data))

    def check(self) -> None:
        mix = self.mixed.owner
        if not isinstance(mix, MixOp | SoftmaxOp) or not stays_below(
            self.position.data, mix.count, self.ranges()
        ):
            raise VerifyException("must pick one of the values of a mix or a softmax")
