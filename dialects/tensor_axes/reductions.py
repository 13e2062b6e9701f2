"""Ops that remove axes by combining along them."""

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from ngraph.dialects import scalars
from ngraph.dialects.attributes import NameAttr, NamesAttr
from ngraph.dialects.tensor_axes.base import (
    AxesOp,
    Named,
    TensorType,
    check_axes,
    tensor_syntax,
    type_of,
    union,
    without,
)
from ngraph.support.dtypes import NUMBERS


@irdl_op_definition
class ReduceOp(AxesOp):
    """`axes.reduce sum %x over [H, W]`, and likewise prod, max and min.

    Over no elements the result is the identity: 0, 1, the lowest or the highest value.
    """

    name = "axes.reduce"
    x = operand_def(TensorType)
    kind = prop_def(NameAttr)
    over = prop_def(NamesAttr)
    assembly_format = tensor_syntax("$kind %x `over` $over")

    def infer(self) -> TensorType:
        x = type_of(self.x)
        scalars.check_reduction(self.kind.data, x.dtype)
        check_axes(self.over.data, x)
        return TensorType.of(without(x.lengths, self.over.data), x.dtype)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        (x,) = inputs
        return Named(
            scalars.reduce(self.kind.data, x.values, x.axes(self.over.data)), x.others(self.over.data)
        )


@irdl_op_definition
class DotOp(AxesOp):
    """`axes.dot %x, %w over [F]`. Shared axes that are not contracted are batch axes."""

    name = "axes.dot"
    x = operand_def(TensorType)
    y = operand_def(TensorType)
    over = prop_def(NamesAttr)
    assembly_format = tensor_syntax("%x `,` %y `over` $over")

    def infer(self) -> TensorType:
        for type in self.input_types:
            check_axes(self.over.data, type)
        dtype = scalars.common_dtype([type.dtype for type in self.input_types], NUMBERS)
        return TensorType.of(without(union(self.input_types), self.over.data), dtype)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return contract(inputs[0], inputs[1], self.type.names)


def contract(x: Named, y: Named, kept: tuple[str, ...]) -> Named:
    """Multiply by name and sum over every axis that is not kept. Floats work in f64."""
    labels = {name: label for label, name in enumerate(dict.fromkeys(x.names + y.names))}
    wide = np.float64 if x.values.dtype.kind == "f" else x.values.dtype
    x_labels, y_labels, kept_labels = ([labels[name] for name in names] for names in (x.names, y.names, kept))
    values = np.einsum(
        x.values.astype(wide), x_labels, y.values.astype(wide), y_labels, kept_labels, optimize=True
    )
    return Named(np.asarray(values), kept)
