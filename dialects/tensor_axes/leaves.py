"""Ops without operands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import StringAttr
from xdsl.irdl import irdl_op_definition, prop_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import LengthAttr, LiteralAttr, NameAttr
from ngraph.dialects.literals import Literal
from ngraph.dialects.scalars import common_dtype
from ngraph.dialects.symbolic.lengths import evaluate, names
from ngraph.dialects.tensor_axes.base import AxesOp, Named, TensorType, check_axes, tensor_syntax
from ngraph.dialects.tensors import check_literal
from ngraph.support.dtypes import NUMBERS, Array

INLINE_ELEMENTS = 64
"""Larger constants are weights, whose values stay outside the IR."""


@irdl_op_definition
class ConstantOp(AxesOp):
    """`axes.constant [1.0, 2.0] : !axes.tensor<F:2, f32>`. One number fills a tensor of any size."""

    name = "axes.constant"
    value = prop_def(LiteralAttr)
    assembly_format = tensor_syntax("$value")

    @staticmethod
    def of(values: float | Array, type: TensorType) -> ConstantOp:
        literal = Literal.of(np.asarray(values, type.dtype))
        if len(set(literal.words)) <= 1:
            literal = Literal((), literal.words[:1] or ("0",))
        return ConstantOp.make([], type, value=LiteralAttr(literal))

    @property
    def is_splat(self) -> bool:
        return not self.value.data.shape

    @property
    def array(self) -> Array:
        return self.value.data.array(self.type.dtype)

    def infer(self) -> TensorType:
        check_literal(self.value.data, self.type, splat=True)
        return self.type

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return Named(self.array, () if self.is_splat else self.type.names)


@irdl_op_definition
class WeightOp(AxesOp):
    """`axes.weight "fc.weight" : !axes.tensor<F:784, H:100, f32>`: a constant kept under a key.

    It has no meaning of its own: whoever runs the program looks the key up.
    """

    name = "axes.weight"
    key = prop_def(StringAttr)
    assembly_format = tensor_syntax("$key")

    def infer(self) -> TensorType:
        if any(map(names, self.type.shape)):
            raise VerifyException("a weight's lengths must be fixed")
        return self.type


@irdl_op_definition
class IotaOp(AxesOp):
    """`axes.iota along T : !axes.tensor<T:5, i32>`: each element's position on an axis."""

    name = "axes.iota"
    along = prop_def(NameAttr)
    assembly_format = tensor_syntax("`along` $along")

    def infer(self) -> TensorType:
        check_axes([self.along.data], self.type)
        common_dtype([self.type.dtype], NUMBERS)
        return self.type

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return Named(np.arange(evaluate(self.type.lengths[self.along.data], lengths)), (self.along.data,))


@irdl_op_definition
class LengthOp(AxesOp):
    """`axes.length ?N : !axes.tensor<f32>`: a length as a number."""

    name = "axes.length"
    value = prop_def(LengthAttr)
    assembly_format = tensor_syntax("$value")

    def infer(self) -> TensorType:
        common_dtype([self.type.dtype], NUMBERS)
        return self.type

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return Named(np.array(evaluate(self.value.data, lengths)), ())
