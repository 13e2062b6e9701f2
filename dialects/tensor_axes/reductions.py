"""The ops that combine elements along axes: reductions, cumulative sums and dots."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import operand_def, prop_def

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
from ngraph.support.dtypes import NUMBERS
from ngraph.support.third_party.xdsl_ops import op_definition

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


@op_definition
class ReduceOp(AxesOp):
    """A reduction over some axes, by sum, prod, max or min.

    Example: `axes.reduce sum %x over [H, W]`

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
        values = scalars.reduce(self.kind.data, x.values, x.axes(self.over.data))
        return Named(values, x.others(self.over.data))

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        over = self.over.data
        # The caller broadcasts this along the reduced axes. Over no axes, every kind is the identity.
        if self.kind.data == "sum" or not over:
            return cotangent
        g = build.expr(cotangent)
        if self.kind.data == "prod":
            return (g * product_of_others(build, self.x, over)).value
        # The elements that equal the max or the min share the cotangent equally.
        winners = (build.expr(self.x) == self.result).cast(self.type.dtype)
        winner_count = build.reduce("sum", winners.value, over)
        return (winners * (g / winner_count)).value


@op_definition
class CumsumOp(AxesOp):
    """A cumulative sum along one axis: the sum of each element and those before it.

    Example: `axes.cumsum %x along T`
    """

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
        wide = scalars.accumulator_dtype(x.values.dtype)
        return Named(np.cumsum(x.values.astype(wide), x.names.index(self.along.data), wide), x.names)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        along = self.along.data
        return build.flip(build.cumsum(build.flip(cotangent, along), along), along)


@op_definition
class DotOp(AxesOp):
    """A tensor contraction: the product of two tensors, matched by axis name, summed over the listed axes.

    Example: `axes.dot %x, %w over [F]`

    Shared axes that are not listed are batch axes.
    """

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
        own_axes = self.input_types[position].names
        other = self.y if position == 0 else self.x
        over = [name for name in type_of(other).names if name not in own_axes]
        return build.dot(cotangent, other, over)


def contract(x: Named, y: Named, kept: tuple[str, ...]) -> Named:
    """Multiply two arrays by axis name, and sum over every axis that is not kept. Floats work in f64."""
    labels = {name: label for label, name in enumerate(dict.fromkeys(x.names + y.names))}

    def subscripts(names: Sequence[str]) -> list[int]:
        return [labels[name] for name in names]

    wide = scalars.accumulator_dtype(x.values.dtype)
    left = x.values.astype(wide)
    right = y.values.astype(wide)
    values = np.einsum(left, subscripts(x.names), right, subscripts(y.names), subscripts(kept), optimize=True)
    return Named(np.asarray(values), kept)


def product_of_others(build: AxesBuilder, x: SSAValue, over: Sequence[str]) -> SSAValue:
    """Build, for each element, the product of all the other elements along some axes.

    It multiplies the products before and after the element, since dividing the total would fail at zeros.
    """
    lengths = type_of(x).lengths
    along = over[0]
    flat = build.merge(x, over, along)
    ones = build.full(1, TensorType.of(without(lengths, over), type_of(x).dtype))

    def step(carried: Sequence[SSAValue], read: Sequence[SSAValue]) -> list[SSAValue]:
        (product_so_far,) = carried
        (element,) = read
        return [build.apply("mul", product_so_far, element), product_so_far]

    steps = Axis(along, type_of(flat).lengths[along])
    _, before = build.scan(steps, [ones], [flat], step)
    _, after = build.scan(steps, [ones], [flat], step, reverse=True)
    others = build.apply("mul", before, after)
    return build.split(others, along, {name: lengths[name] for name in over})
