"""The bitcast op, which is the only way into and out of a storage type such as i4."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def

from ngraph.dialects.scalars import check_bitcast
from ngraph.dialects.tensor_axes.base import AxesOp, Named, TensorType, tensor_syntax, type_of

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


@irdl_op_definition
class BitcastOp(AxesOp):
    """The bits of each element, reinterpreted as another type of the same size.

    Example: `axes.bitcast %x : !axes.tensor<N:8, u32>`
    """

    name = "axes.bitcast"
    x = operand_def(TensorType)
    assembly_format = tensor_syntax("%x")
    ONLY_MOVES: ClassVar[bool] = True

    def infer(self) -> TensorType:
        check_bitcast(type_of(self.x).dtype, self.type.dtype)
        return TensorType.of(type_of(self.x).lengths, self.type.dtype)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return Named(inputs[0].values.view(self.type.dtype), inputs[0].names)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        # A bitcast to the same type is the identity. Any other has no derivative.
        return cotangent if type_of(self.x).dtype == self.type.dtype else None
