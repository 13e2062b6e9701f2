"""The ops without operands: constants, weights, positions and lengths."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import StringAttr
from xdsl.irdl import prop_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import LengthAttr, LiteralAttr, NameAttr
from ngraph.dialects.literals import Literal
from ngraph.dialects.scalars import common_dtype
from ngraph.dialects.symbolic.lengths import evaluate
from ngraph.dialects.tensor_axes.base import AxesOp, Named, TensorType, check_axes, tensor_syntax
from ngraph.dialects.tensors import check_literal
from ngraph.support.dtypes import NUMBERS, Array
from ngraph.support.third_party.xdsl_ops import op_definition

INLINE_ELEMENTS = 64
"""The most elements in a constant that is written in the IR. A larger one becomes a weight."""


@op_definition
class ConstantOp(AxesOp):
    """A constant tensor whose values are written in the IR. One number fills a tensor of any size.

    Example: `axes.constant [1.0, 2.0] : !axes.tensor<F:2, f32>`
    """

    name = "axes.constant"
    value = prop_def(LiteralAttr)
    assembly_format = tensor_syntax("$value")

    @staticmethod
    def of(values: float | Array, type: TensorType) -> ConstantOp:
        """Return a constant of some values, which is written as one number if they are all the same."""
        literal = Literal.of(np.asarray(values, type.dtype))
        if len(set(literal.words)) <= 1:
            # `words` has the text of each number. An empty tensor has none, so any number will do.
            word = literal.words[0] if literal.words else "0"
            literal = Literal((), (word,))
        return ConstantOp.make([], type, value=LiteralAttr(literal))

    @property
    def is_splat(self) -> bool:
        """Whether one number stands for every element."""
        return not self.value.data.shape

    @property
    def array(self) -> Array:
        """The values as written, so that a splat gives an array with no axes."""
        return self.value.data.array(self.type.dtype)

    def infer(self) -> TensorType:
        check_literal(self.value.data, self.type, splat=True)
        return self.type

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return Named(self.array, () if self.is_splat else self.type.names)


@op_definition
class WeightOp(AxesOp):
    """A constant tensor whose values stay outside the IR, under a key.

    Example: `axes.weight "fc.weight" : !axes.tensor<F:784, H:100, f32>`

    Whoever runs the program looks the key up. The lengths must be static.
    """

    # This op has no `meaning`: the reference interpreter holds the weights, and looks the key up itself.
    name = "axes.weight"
    key = prop_def(StringAttr)
    assembly_format = tensor_syntax("$key")

    def infer(self) -> TensorType:
        if not all(isinstance(length, int) for length in self.type.shape):
            raise VerifyException("a weight's lengths must be fixed")
        return self.type


@op_definition
class IotaOp(AxesOp):
    """Each element's position along one axis: 0, 1, 2 and so on.

    Example: `axes.iota along T : !axes.tensor<T:5, i32>`
    """

    name = "axes.iota"
    along = prop_def(NameAttr)
    assembly_format = tensor_syntax("`along` $along")

    def infer(self) -> TensorType:
        check_axes([self.along.data], self.type)
        common_dtype([self.type.dtype], NUMBERS)
        return self.type

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        along = self.along.data
        count = evaluate(self.type.lengths[along], lengths)
        return Named(np.arange(count), (along,))


@op_definition
class LengthOp(AxesOp):
    """The run-time value of a length, as a number.

    Example: `axes.length ?N : !axes.tensor<f32>`
    """

    name = "axes.length"
    value = prop_def(LengthAttr)
    assembly_format = tensor_syntax("$value")

    def infer(self) -> TensorType:
        common_dtype([self.type.dtype], NUMBERS)
        return self.type

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return Named(np.array(evaluate(self.value.data, lengths)), ())
