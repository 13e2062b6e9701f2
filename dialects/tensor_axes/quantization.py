"""Linear quantization, in which an integer *code* q stands for the number `(q - zero_point) * scale`.

A scale or a zero point has some of its tensor's axes, and is repeated along the others. So it may be one
number, one for each channel or row, or one for each block of an axis that has been split in two.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import operand_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects import scalars
from ngraph.dialects.operators import where
from ngraph.dialects.tensor_axes.base import Named, TensorType, check_axes, tensor_syntax, type_of, union
from ngraph.dialects.tensor_axes.composites import CompositeOp
from ngraph.support.dtypes import F32, I32, INTEGERS, NAMES, DType, extremes
from ngraph.support.third_party.xdsl_ops import op_definition

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder

_ROUNDER = 1.5 * 2**23
"""A number whose last place is 1. Adding a small f32 to it rounds that, and leaves it in the low bits."""


class QuantizationOp(CompositeOp):
    """The base of the two conversions between codes and the numbers that they stand for."""

    x = operand_def(TensorType)
    scale = operand_def(TensorType)
    zero_point = operand_def(TensorType)

    def _result_type(self, dtype: DType) -> TensorType:
        for parameter in (self.scale, self.zero_point):
            check_axes(type_of(parameter).names, type_of(self.x))
        return TensorType.of(union(self.input_types), dtype)

    def _check_codes(self, max_bits: int) -> DType:
        """Return the type of the codes, which is the zero point's."""
        dtype = scalars.common_dtype([type_of(self.zero_point).dtype], INTEGERS)
        if 8 * dtype.itemsize > max_bits:
            raise VerifyException(f"its codes may have at most {max_bits} bits, but are {NAMES[dtype]}")
        return dtype


@op_definition
class QuantizeOp(QuantizationOp):
    """The nearest codes to some f32 numbers: `round(x / scale) + zero_point`, clamped to their type's range.

    Example: `axes.quantize %x, %scale, %zero_point : !axes.tensor<N:8, F:64, u8>`

    The codes have the zero point's type, of 8 or 16 bits. Ties round to even, and NaN gives the lowest code.
    """

    name = "axes.quantize"
    assembly_format = tensor_syntax("%x `,` %scale `,` %zero_point")

    def infer(self) -> TensorType:
        for operand in (self.x, self.scale):
            if type_of(operand).dtype != F32:
                raise VerifyException(f"takes numbers and scales of f32, not {NAMES[type_of(operand).dtype]}")
        return self._result_type(self._check_codes(max_bits=16))

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        x, scale, zero_point = (each.aligned(self.type.names) for each in inputs)
        lowest, highest = extremes(self.type.dtype)
        codes = np.rint(x / scale) + zero_point
        return Named(np.asarray(np.fmin(np.fmax(codes, lowest), highest)), self.type.names)

    def decompose(self, build: AxesBuilder) -> SSAValue:
        # Each step is one vector instruction, whereas a saturating cast takes many.
        lowest, highest = extremes(self.type.dtype)
        zero_point = build.expr(self.zero_point)
        low = lowest - zero_point.cast(F32)
        high = highest - zero_point.cast(F32)
        scaled = build.expr(self.x) / self.scale
        clamped = where(scaled > low, scaled, low)
        clamped = where(clamped < high, clamped, high)
        rounded = (clamped + _ROUNDER).bitcast(I32)
        return (rounded + zero_point.cast(I32)).cast(self.type.dtype).value


@op_definition
class DequantizeOp(QuantizationOp):
    """The numbers that some codes stand for: `(x - zero_point) * scale`.

    Example: `axes.dequantize %q, %scale, %zero_point : !axes.tensor<N:8, F:64, f32>`

    The codes and the zero point have one integer type, of at most 32 bits. The result has the scale's type,
    which is f32, or i32 for exact arithmetic on the codes.
    """

    name = "axes.dequantize"
    assembly_format = tensor_syntax("%x `,` %scale `,` %zero_point")

    def infer(self) -> TensorType:
        scalars.common_dtype([type_of(self.x).dtype, self._check_codes(max_bits=32)], INTEGERS)
        dtype = type_of(self.scale).dtype
        if dtype not in (F32, I32):
            raise VerifyException(f"its scale must be f32 or i32, but is {NAMES[dtype]}")
        return self._result_type(dtype)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        codes, scale, zero_point = (each.aligned(self.type.names) for each in inputs)
        centred = codes.astype(I32) - zero_point.astype(I32)
        return Named(np.asarray(centred.astype(scale.dtype) * scale), self.type.names)

    def decompose(self, build: AxesBuilder) -> SSAValue:
        return build.apply("mul", self._centred(build), self.scale)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return build.apply("mul", cotangent, self._centred(build))  # The scale is the only float.

    def _centred(self, build: AxesBuilder) -> SSAValue:
        difference = build.expr(self.x).cast(I32) - build.cast(self.zero_point, I32)
        return difference.cast(self.type.dtype).value
