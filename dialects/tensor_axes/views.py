"""Views: ops that rearrange elements and compute nothing.

Each lowers to an index map from its result to its operand, which becomes a copy only where it cannot
be folded into a neighbour.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import Axis, LengthAttr, LiteralAttr, NameAttr, NamesAttr
from ngraph.dialects.symbolic.lengths import Length, evaluate, is_nonnegative, maximum, product, variable
from ngraph.dialects.symbolic.ranges import delinearize, linearize
from ngraph.dialects.tensor_axes.base import (
    AxesOp,
    Named,
    Requirement,
    TensorType,
    check_axes,
    tensor_syntax,
    type_of,
)
from ngraph.support.dtypes import I64

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


class ViewOp(AxesOp):
    x = operand_def(TensorType)
    ONLY_MOVES: ClassVar[bool] = True

    @property
    def source(self) -> TensorType:
        return type_of(self.x)

    def moved(self) -> dict[str, Length]:
        """The index on each axis of the operand that is not simply the result's axis of that name."""
        return {}

    def with_axes(self, old: Sequence[str], new: Sequence[tuple[str, Length]]) -> TensorType:
        """The operand's type with `new` axes in place of the first `old` one, and the others gone."""
        check_axes(old, self.source)
        position = self.source.names.index(old[0]) if old else len(self.source.names)
        axes = self.source.data.axes
        kept = [
            [axis for axis in part if axis.name not in old] for part in (axes[:position], axes[position:])
        ]
        lengths = dict([*kept[0], *new, *kept[1]])
        if len(lengths) != len(axes) - len(old) + len(new):
            raise VerifyException("the result would have two axes of one name")
        return TensorType.of(lengths, self.source.dtype)


@irdl_op_definition
class BroadcastOp(ViewOp):
    """`axes.broadcast %b : !axes.tensor<N:8, H:100, f32>` repeats along the axes that the result adds."""

    name = "axes.broadcast"
    assembly_format = tensor_syntax("%x")

    def infer(self) -> TensorType:
        return TensorType.of(self.type.lengths | self.source.lengths, self.source.dtype)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return inputs[0]

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return cotangent


@irdl_op_definition
class ReorderOp(ViewOp):
    """`axes.reorder %x : !axes.tensor<W:4, H:3, f32>` changes only the order that a caller sees."""

    name = "axes.reorder"
    assembly_format = tensor_syntax("%x")

    def infer(self) -> TensorType:
        return self.source

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return inputs[0]

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return cotangent


@irdl_op_definition
class RenameOp(ViewOp):
    """`axes.rename %x [H, W] to [W, H]` renames axes, all at once."""

    name = "axes.rename"
    old = prop_def(NamesAttr)
    new = prop_def(NamesAttr)
    assembly_format = tensor_syntax("%x $old `to` $new")

    @property
    def mapping(self) -> dict[str, str]:
        """The new name of each axis of the operand, in order."""
        return {name: name for name in self.source.names} | dict(
            zip(self.old.data, self.new.data, strict=True)
        )

    def infer(self) -> TensorType:
        if len(self.old.data) != len(self.new.data):
            raise VerifyException(f"needs one new name for each of {self.old.spelling()}")
        self.with_axes(self.old.data, [(name, 1) for name in self.new.data])
        return TensorType.of(
            dict(zip(self.mapping.values(), self.source.shape, strict=True)), self.source.dtype
        )

    def moved(self) -> dict[str, Length]:
        return {old: variable(new) for old, new in zip(self.old.data, self.new.data, strict=True)}

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return Named(inputs[0].values, tuple(self.mapping.values()))

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return build.rename(cotangent, dict(zip(self.new.data, self.old.data, strict=True)))


@irdl_op_definition
class SplitOp(ViewOp):
    """`axes.split %x F into [H, D]`, the last varying fastest. `into []` drops an axis of length 1."""

    name = "axes.split"
    axis = prop_def(NameAttr)
    parts = prop_def(NamesAttr)
    assembly_format = tensor_syntax("%x $axis `into` $parts")

    @property
    def part_lengths(self) -> list[Length]:
        return [self.type.lengths[name] for name in self.parts.data]

    def infer(self) -> TensorType:
        check_axes(self.parts.data, self.type)
        return self.with_axes([self.axis.data], list(zip(self.parts.data, self.part_lengths, strict=True)))

    def requirements(self) -> Iterator[Requirement]:
        whole, parts = self.source.lengths[self.axis.data], product(self.part_lengths)
        message = f"axis '{self.axis.data}' has length {whole}, but its parts multiply to {parts}"
        yield Requirement.equal(whole, parts, message)

    def moved(self) -> dict[str, Length]:
        return {self.axis.data: linearize([variable(name) for name in self.parts.data], self.part_lengths)}

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        others = inputs[0].others([self.axis.data])
        values = inputs[0].aligned([*others, self.axis.data])
        shape = [*values.shape[:-1], *(evaluate(length, lengths) for length in self.part_lengths)]
        return Named(values.reshape(shape), others + self.parts.data)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return build.merge(cotangent, self.parts.data, self.axis.data)


@irdl_op_definition
class MergeOp(ViewOp):
    """`axes.merge %x [H, D] into F`, the inverse of a split. `[] into F` adds an axis of length 1."""

    name = "axes.merge"
    parts = prop_def(NamesAttr)
    axis = prop_def(NameAttr)
    assembly_format = tensor_syntax("%x $parts `into` $axis")

    @property
    def part_lengths(self) -> list[Length]:
        return [self.source.lengths[name] for name in self.parts.data]

    def infer(self) -> TensorType:
        check_axes(self.parts.data, self.source)
        return self.with_axes(self.parts.data, [(self.axis.data, product(self.part_lengths))])

    def moved(self) -> dict[str, Length]:
        indices = delinearize(variable(self.axis.data), self.part_lengths)
        return dict(zip(self.parts.data, indices, strict=True))

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        others = inputs[0].others(self.parts.data)
        values = inputs[0].aligned(others + self.parts.data)
        shape = [*values.shape[: len(others)], evaluate(product(self.part_lengths), lengths)]
        return Named(values.reshape(shape), (*others, self.axis.data))

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return build.split(
            cotangent, self.axis.data, dict(zip(self.parts.data, self.part_lengths, strict=True))
        )


@irdl_op_definition
class SliceOp(ViewOp):
    """`axes.slice %x along T from 2 step 1`. The result's type gives the count; a negative step flips."""

    name = "axes.slice"
    along = prop_def(NameAttr)
    start = prop_def(LengthAttr)
    step = prop_def(LengthAttr, default_value=LengthAttr(1))
    assembly_format = tensor_syntax("%x `along` $along `from` $start (`step` $step^)?")

    @property
    def count(self) -> Length:
        return self.type.lengths[self.along.data]

    def infer(self) -> TensorType:
        check_axes([self.along.data], self.type)
        return self.with_axes([self.along.data], [(self.along.data, self.count)])

    def requirements(self) -> Iterator[Requirement]:
        along = self.along.data
        length = self.source.lengths[along]
        first, step = self.start.data, self.step.data
        last = first + (self.count - 1) * step
        ends = [(first, last), (last, first)]  # The lowest and the highest, going forwards and backwards.
        for low, high in ends[:1] if is_nonnegative(step) else ends[1:] if is_nonnegative(-step) else ends:
            for index, slack in ((low, low), (high, length - 1 - high)):
                message = f"the slice reaches position {index} of axis '{along}', whose length is {length}"
                yield Requirement(maximum(slack, -self.count), message)  # An empty slice may be anywhere.

    def moved(self) -> dict[str, Length]:
        return {self.along.data: self.start.data + variable(self.along.data) * self.step.data}

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        (x,) = inputs
        start, step, count = (evaluate(n, lengths) for n in (self.start.data, self.step.data, self.count))
        return Named(x.values.take(start + step * np.arange(count), x.names.index(self.along.data)), x.names)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        along, start, step = self.along.data, self.start.data, self.step.data
        if not isinstance(step, int) or step == 0:
            places = build.apply("mul", build.iota(Axis(along, self.count), I64), build.length(step, I64))
            places = build.apply("add", places, build.length(start, I64))
            return build.scatter_add(build.full(0, self.source), cotangent, {along: places})
        return build.unslice(cotangent, along, start, step, self.source.lengths[along])


@irdl_op_definition
class PadOp(ViewOp):
    """`axes.pad %x along T by (1, 2) with 0.0` adds elements before and after."""

    name = "axes.pad"
    along = prop_def(NameAttr)
    before = prop_def(LengthAttr)
    after = prop_def(LengthAttr)
    fill = prop_def(LiteralAttr)
    assembly_format = tensor_syntax("%x `along` $along `by` ` ` `(` $before `,` $after `)` `with` $fill")
    ONLY_MOVES: ClassVar[bool] = False

    @property
    def adds_zeros(self) -> bool:
        return not self.fill.data.array(self.type.dtype)

    def infer(self) -> TensorType:
        check_axes([self.along.data], self.source)
        if mismatch := self.fill.data.mismatch(self.source.dtype, scalar=True):
            raise VerifyException(mismatch)
        length = self.before.data + self.source.lengths[self.along.data] + self.after.data
        return self.with_axes([self.along.data], [(self.along.data, length)])

    def requirements(self) -> Iterator[Requirement]:
        for amount in (self.before.data, self.after.data):
            yield Requirement.at_most(0, amount, f"cannot pad by {amount}; to shorten an axis, slice it")

    def moved(self) -> dict[str, Length]:
        return {self.along.data: variable(self.along.data) - self.before.data}

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        (x,) = inputs
        amounts = (evaluate(self.before.data, lengths), evaluate(self.after.data, lengths))
        widths = [amounts if name == self.along.data else (0, 0) for name in x.names]
        return Named(np.pad(x.values, widths, constant_values=self.fill.data.array(self.type.dtype)), x.names)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return build.slice(cotangent, self.along.data, self.before.data, self.source.lengths[self.along.data])
