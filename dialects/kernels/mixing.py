"""Ops that give many values at once: a softmax, and a small linear map such as Winograd's transforms.

    %sums = kernels.mix [a:2] by [dense<[[1.0, 1.0], [1.0, -1.0]]> : tensor<2x2xf32>] {
      %0 = kernels.read %x[N, a] : f32
      kernels.yield %0
    } : f32
    kernels.stage [i:2] serial {
      %1 = kernels.pick %sums[i] : f32
      ...

Written out, a mix would be hundreds of ops for every pass to walk. It is expanded only when loops are made.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, DenseIntOrFPElementsAttr, TensorType, UnitAttr, f32
from xdsl.ir import SSAValue
from xdsl.irdl import operand_def, opt_prop_def, prop_def, result_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import IndicesAttr, LengthAttr
from ngraph.dialects.kernels.body import BodyOp, Loop, yielded
from ngraph.dialects.symbolic.lengths import Length, size_hint, substitute
from ngraph.dialects.symbolic.ranges import stays_below
from ngraph.dialects.text.syntax import syntax
from ngraph.support.dtypes import Array
from ngraph.support.third_party.xdsl_ops import op_definition

MAX_MIXED = 256
"""The most values that a mix may take or give, since they are kept on the stack."""
MAX_SOFTMAX_ROWS = 16
"""The most keys in one register tile of a softmax."""


def matrices_attr(matrices: Sequence[Array]) -> ArrayAttr[DenseIntOrFPElementsAttr]:
    """Return some matrices as the `by` property of a mix."""
    return ArrayAttr(
        DenseIntOrFPElementsAttr.from_list(TensorType(f32, matrix.shape), matrix.ravel().tolist())
        for matrix in matrices
    )


@op_definition
class MixOp(Loop, BodyOp):
    """A small linear map with constant coefficients, such as one of Winograd's transforms.

    Example: `kernels.mix [a:2] by [dense<[[1.0, -1.0]]> : tensor<1x2xf32>] { ... } : f32`

    The values that its body yields, one for each point of its axes, are multiplied by one matrix along each
    axis. A coefficient of zero adds nothing, even where the value is not finite. The result stands for all of
    the outputs at once, and `kernels.pick` selects one.
    """

    name = "kernels.mix"
    by = prop_def(ArrayAttr[DenseIntOrFPElementsAttr])
    result = result_def(f32)
    assembly_format = "$axes (`vector` $vector^)? `by` $by $body attr-dict `:` type($result)"

    @property
    def matrices(self) -> list[Array]:
        return [np.reshape(matrix.get_values(), matrix.get_shape()) for matrix in self.by]

    @property
    def count(self) -> int:
        """The number of values that the mix gives."""
        return math.prod(matrix.get_shape()[0] for matrix in self.by)

    def check(self) -> None:
        self.check_axes(self.ranges())
        yielded(self)
        shapes = [tuple(matrix.get_shape()) for matrix in self.by]
        columns = [shape[1:] for shape in shapes]
        if self.vector or not shapes or columns != [(length,) for length in self.lengths.values()]:
            raise VerifyException(
                "needs one or more axes, a matrix for each with a column for each position, and no vector"
            )
        # The matrices apply one axis at a time, so each axis has either its input's length or its output's.
        # The larger of each pair therefore bounds the number of values at every step.
        most_values = math.prod(max(shape) for shape in shapes)
        has_empty_matrix = any(0 in shape for shape in shapes)
        if has_empty_matrix or not 0 < most_values <= MAX_MIXED:
            raise VerifyException(f"takes and gives from 1 to {MAX_MIXED} values")
        are_f32 = all(matrix.get_element_type() == f32 for matrix in self.by)
        if not are_f32 or not all(np.isfinite(matrix).all() for matrix in self.matrices):
            raise VerifyException("its matrices must hold finite f32 numbers")
        _check_only_picked(self.result)


@op_definition
class SoftmaxOp(Loop, BodyOp):
    """The softmax of the scores that its body yields along one axis, as used in flash attention.

    Example: `kernels.softmax [K:128] visible [Q - K] rows 6 { ... } : f32`

    The result stands for all of the weights at once, and `kernels.pick` selects one. With `lenient`, it gives
    zeros in place of NaN, and with `safe` only where every score is -inf. A score counts as -inf where one of
    the `visible` expressions is negative. `rows` is its schedule: the number of keys in a register tile.
    """

    name = "kernels.softmax"
    lenient = opt_prop_def(UnitAttr)
    safe = opt_prop_def(UnitAttr)
    visible = prop_def(IndicesAttr, default_value=IndicesAttr(()))
    rows = prop_def(LengthAttr, default_value=LengthAttr(1))
    result = result_def(f32)
    assembly_format = (
        "$axes (`vector` $vector^)? (`lenient` $lenient^)? (`safe` $safe^)? "
        "(`visible` $visible^)? (`rows` $rows^)? $body attr-dict `:` type($result)"
    )

    @property
    def flags(self) -> list[str]:
        return [flag for flag in ("lenient", "safe") if flag in self.properties]

    def indices(self) -> Sequence[Length]:
        # The op's own axis is not bound around it, so it is left out here.
        return [substitute(slack, dict.fromkeys(self.lengths, 0)) for slack in self.visible.data]

    def map_indices(self, change: Callable[[Length], Length]) -> None:
        self.visible = self.visible.map_lengths(change)

    @property
    def count(self) -> Length:
        """The number of values that the softmax gives."""
        return self.volume

    @property
    def tile_rows(self) -> int:
        """The number of keys in a register tile."""
        # The verifier allows only an integer here, so the hint is exact.
        return size_hint(self.rows.data)

    def check(self) -> None:
        self.check_axes(self.ranges())
        yielded(self)
        if self.vector or len(self.lengths) != 1 or self.rows.data not in range(1, MAX_SOFTMAX_ROWS + 1):
            raise VerifyException(f"needs one axis, from 1 to {MAX_SOFTMAX_ROWS} rows, and no vector")
        _check_only_picked(self.result)


def _check_only_picked(values: SSAValue) -> None:
    if not all(isinstance(use.operation, PickOp) for use in values.uses):
        raise VerifyException("only kernels.pick can use its values")


@op_definition
class PickOp(BodyOp):
    """One of the values of a `kernels.mix` or a `kernels.softmax`, chosen by its row-major position.

    Example: `kernels.pick %sums[4*i + j] : f32`
    """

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
        source = self.mixed.owner
        position = self.position.data
        if not (isinstance(source, MixOp | SoftmaxOp) and stays_below(position, source.count, self.ranges())):
            raise VerifyException("must pick one of the values of a mix or a softmax")
