"""Ops that combine elements along axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from ngraph.dialects import scalars
from ngraph.dialects.attributes import Axis, NameAttr, NamesAttr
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
from ngraph.support.dtypes import NUMBERS, kind_of

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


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

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        over = self.over.data
        if self.kind.data == "sum" or not over:
            return cotangent
        if self.kind.data == "prod":
            return build.apply("mul", cotangent, product_of_others(build, self.x, over))
        chosen = build.cast(build.apply("equal", self.x, self.result), self.type.dtype)  # Ties share equally.
        return build.apply("mul", chosen, build.apply("div", cotangent, build.reduce("sum", chosen, over)))


@irdl_op_definition
class CumsumOp(AxesOp):
    """`axes.cumsum %x along T`: the sum of each element and those before it."""

    name = "axes.cumsum"
    x = operand_def(TensorType)
    along = prop_def(NameAttr)
    assembly_format = tensor_syntax("%x `along` $along")

    def infer(self) -> TensorType:
        check_axes([self.along.data], type_of(self.x))
        scalars.common_dtype([type_of(self.x).dtype], NUMBERS)
        return type_of(self.x)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        (x,) = inputs
        wide = np.float64 if kind_of(x.values.dtype) == "f" else x.values.dtype
        return Named(np.cumsum(x.values.astype(wide), x.names.index(self.along.data), wide), x.names)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        along = self.along.data
        return build.flip(build.cumsum(build.flip(cotangent, along), along), along)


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

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        own, other = self.input_types[position], self.operands[1 - position]
        return build.dot(cotangent, other, [name for name in type_of(other).names if name not in own.names])


def contract(x: Named, y: Named, kept: tuple[str, ...]) -> Named:
    """Multiply by name and sum over every axis that is not kept. Floats work in f64."""
    labels = {name: label for label, name in enumerate(dict.fromkeys(x.names + y.names))}
    wide = np.float64 if kind_of(x.values.dtype) == "f" else x.values.dtype
    x_labels, y_labels, kept_labels = ([labels[name] for name in names] for names in (x.names, y.names, kept))
    values = np.einsum(
        x.values.astype(wide), x_labels, y.values.astype(wide), y_labels, kept_labels, optimize=True
    )
    return Named(np.asarray(values), kept)


def product_of_others(build: AxesBuilder, x: SSAValue, over: Sequence[str]) -> SSAValue:
    """For each element, the product of those before it and those after it. Dividing would fail at zeros."""
    lengths, along = type_of(x).lengths, over[0]
    flat = build.merge(x, over, along)
    ones = build.full(1, TensorType.of(without(lengths, over), type_of(x).dtype))

    def step(carried: Sequence[SSAValue], read: Sequence[SSAValue]) -> list[SSAValue]:
        return [build.apply("mul", carried[0], read[0]), carried[0]]

    steps = Axis(along, type_of(flat).lengths[along])
    before, after = (build.scan(steps, [ones], [flat], step, reverse)[1] for reverse in (False, True))
    return build.split(build.apply("mul", before, after), along, {name: lengths[name] for name in over})
