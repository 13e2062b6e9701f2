"""The ops on bits: `bitcast`, the only way into and out of a storage type, and `unpack`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import operand_def, prop_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import NameAttr
from ngraph.dialects.scalars import check_bitcast
from ngraph.dialects.tensor_axes.base import AxesOp, Named, TensorType, tensor_syntax, type_of
from ngraph.support.dtypes import U8
from ngraph.support.third_party.xdsl_ops import op_definition

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


@op_definition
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


@op_definition
class UnpackOp(AxesOp):
    """The bit fields of each u8, from the lowest up, along a new axis.

    Example: `axes.unpack %bytes into half : !axes.tensor<N:8, half:2, u8>`

    The new axis has length 2, 4 or 8, for fields of 4 bits, 2 bits or 1 bit.
    """

    name = "axes.unpack"
    x = operand_def(TensorType)
    into = prop_def(NameAttr)
    assembly_format = tensor_syntax("%x `into` $into")

    @property
    def bits(self) -> int:
        """The width of a field."""
        count = self.type.lengths.get(self.into.data)
        if not isinstance(count, int) or count not in (2, 4, 8):
            raise VerifyException(f"its result must have an axis '{self.into.data}' of length 2, 4 or 8")
        return 8 // count

    def infer(self) -> TensorType:
        source = type_of(self.x)
        if source.dtype != U8 or self.into.data in source.names:
            raise VerifyException(f"takes a tensor of u8 that has no axis '{self.into.data}'")
        return TensorType.of(source.lengths | {self.into.data: 8 // self.bits}, U8)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        (x,) = inputs
        fields = x.values[..., None] >> np.arange(0, 8, self.bits, dtype=U8)
        return Named(fields % 2**self.bits, (*x.names, self.into.data))
