"""Views: ops that rearrange elements and compute nothing.

Each lowers to an index map from its result to its operand, which becomes a copy only where it cannot
be folded into a neighbour.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import operand_def, prop_def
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
from ngraph.support.third_party.xdsl_ops import op_definition

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


class ViewOp(AxesOp):
    """The base of an op that rearranges the elements of one tensor `x`."""

    x = operand_def(TensorType)
    ONLY_MOVES: ClassVar[bool] = True

    @property
    def source(self) -> TensorType:
        """The operand's type."""
        return type_of(self.x)

    def index_map(self) -> dict[str, Length]:
        """Return the view's index map: an index into each axis of the operand, in terms of the result's axes.

        An axis that is indexed by the result's axis of the same name is left out. So this default, the empty
        map, serves a broadcast and a reorder.
        """
        return {}

    def with_axes(self, old: Sequence[str], new: Sequence[tuple[str, Length]]) -> TensorType:
        """Return the operand's type without its `old` axes, and with `new` ones where the first of those was.

        If there are no `old` axes, the `new` ones go last.
        """
        check_axes(old, self.source)
        axes = self.source.data.axes
        position = self.source.names.index(old[0]) if old else len(axes)
        before = [axis for axis in axes[:position] if axis.name not in old]
        after = [axis for axis in axes[position:] if axis.name not in old]
        lengths = dict([*before, *new, *after])
        if len(lengths) != len(before) + len(new) + len(after):
            raise VerifyException("the result would have two axes of one name")
        return TensorType.of(lengths, self.source.dtype)


@op_definition
class BroadcastOp(ViewOp):
    """A tensor repeated along the axes that the result's type adds.

    Example: `axes.broadcast %b : !axes.tensor<N:8, H:100, f32>`
    """

    name = "axes.broadcast"
    assembly_format = tensor_syntax("%x")

    def infer(self) -> TensorType:
        # Only the declared type has the added axes. The operand's lengths win for the rest, so that the
        # verifier compares the declared ones with them.
        return TensorType.of(self.type.lengths | self.source.lengths, self.source.dtype)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return inputs[0]

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return cotangent  # The caller sums it over the axes that the operand lacks.


@op_definition
class ReorderOp(ViewOp):
    """The same tensor with its axes listed in another order. Only the order that a caller sees changes.

    Example: `axes.reorder %x : !axes.tensor<W:4, H:3, f32>`
    """

    name = "axes.reorder"
    assembly_format = tensor_syntax("%x")

    def infer(self) -> TensorType:
        return self.source

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return inputs[0]

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return cotangent


@op_definition
class RenameOp(ViewOp):
    """The same tensor with some axes renamed. They are renamed all at once, so names can be swapped.

    Example: `axes.rename %x [H, W] to [W, H]`
    """

    name = "axes.rename"
    old = prop_def(NamesAttr)
    new = prop_def(NamesAttr)
    assembly_format = tensor_syntax("%x $old `to` $new")

    @property
    def mapping(self) -> dict[str, str]:
        """The new name of each axis of the operand, in order."""
        renamed = dict(zip(self.old.data, self.new.data, strict=True))
        return {name: name for name in self.source.names} | renamed

    def infer(self) -> TensorType:
        if len(self.old.data) != len(self.new.data):
            raise VerifyException(f"needs one new name for each of {self.old.spelling()}")
        # This only checks that the old axes exist, and that the new names do not clash.
        self.with_axes(self.old.data, [(name, 1) for name in self.new.data])
        lengths = dict(zip(self.mapping.values(), self.source.shape, strict=True))
        return TensorType.of(lengths, self.source.dtype)

    def index_map(self) -> dict[str, Length]:
        return {old: variable(new) for old, new in zip(self.old.data, self.new.data, strict=True)}

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return Named(inputs[0].values, tuple(self.mapping.values()))

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return build.rename(cotangent, dict(zip(self.new.data, self.old.data, strict=True)))


@op_definition
class SplitOp(ViewOp):
    """A reshape of one axis into several, of which the last varies fastest.

    Example: `axes.split %x F into [H, D]`

    The result's type gives the new lengths. `into []` drops an axis of length 1.
    """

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
        whole = self.source.lengths[self.axis.data]
        parts = product(self.part_lengths)
        message = f"axis '{self.axis.data}' has length {whole}, but its parts multiply to {parts}"
        yield Requirement.equal(whole, parts, message)

    def index_map(self) -> dict[str, Length]:
        return {self.axis.data: linearize([variable(name) for name in self.parts.data], self.part_lengths)}

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        others = inputs[0].others([self.axis.data])
        values = inputs[0].aligned([*others, self.axis.data])
        shape = [*values.shape[:-1], *(evaluate(length, lengths) for length in self.part_lengths)]
        return Named(values.reshape(shape), others + self.parts.data)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return build.merge(cotangent, self.parts.data, self.axis.data)


@op_definition
class MergeOp(ViewOp):
    """A reshape of several axes into one, which is the inverse of a split.

    Example: `axes.merge %x [H, D] into F`

    The last axis listed varies fastest. `[] into F` adds an axis of length 1.
    """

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

    def index_map(self) -> dict[str, Length]:
        indices = delinearize(variable(self.axis.data), self.part_lengths)
        return dict(zip(self.parts.data, indices, strict=True))

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        others = inputs[0].others(self.parts.data)
        values = inputs[0].aligned(others + self.parts.data)
        shape = [*values.shape[: len(others)], evaluate(product(self.part_lengths), lengths)]
        return Named(values.reshape(shape), (*others, self.axis.data))

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        parts = dict(zip(self.parts.data, self.part_lengths, strict=True))
        return build.split(cotangent, self.axis.data, parts)


def slice_requirements(
    along: str, length: Length, start: Length, count: Length, step: Length
) -> Iterator[Requirement]:
    """Yield the requirements that a slice lies within an axis of some length."""

    def in_range(index: Length, slack: Length) -> Requirement:
        message = f"the slice reaches position {index} of axis '{along}', whose length is {length}"
        return Requirement(maximum(slack, -count), message)  # An empty slice may be anywhere.

    # These are the lowest and the highest position, for each direction that the step could have.
    last = start + (count - 1) * step
    extremes = [(start, last), (last, start)]
    if is_nonnegative(step):
        extremes = [(start, last)]
    elif is_nonnegative(-step):
        extremes = [(last, start)]
    for lowest, highest in extremes:
        yield in_range(lowest, slack=lowest)
        yield in_range(highest, slack=length - 1 - highest)


@op_definition
class SliceOp(ViewOp):
    """A strided slice along one axis.

    Example: `axes.slice %x along T from 2 step 1`

    The result's type gives the number of elements. A negative step runs backwards.
    """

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
        return slice_requirements(
            along, self.source.lengths[along], self.start.data, self.count, self.step.data
        )

    def index_map(self) -> dict[str, Length]:
        return {self.along.data: self.start.data + variable(self.along.data) * self.step.data}

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        (x,) = inputs
        start, step, count = (evaluate(n, lengths) for n in (self.start.data, self.step.data, self.count))
        return Named(x.values.take(start + step * np.arange(count), x.names.index(self.along.data)), x.names)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        along = self.along.data
        start = self.start.data
        step = self.step.data
        if isinstance(step, int) and step != 0:
            return build.unslice(cotangent, along, start, step, self.source.lengths[along])
        # Views cannot undo a step that is dynamic or zero, so this takes a scatter.
        counter = build.expr(build.iota(Axis(along, self.count), I64))
        positions = counter * build.length(step, I64) + build.length(start, I64)
        return build.scatter_add(build.full(0, self.source), cotangent, {along: positions.value})


@op_definition
class PadOp(ViewOp):
    """A tensor with copies of a constant added before and after it, along one axis.

    Example: `axes.pad %x along T by (1, 2) with 0.0`
    """

    name = "axes.pad"
    along = prop_def(NameAttr)
    before = prop_def(LengthAttr)
    after = prop_def(LengthAttr)
    fill = prop_def(LiteralAttr)
    assembly_format = tensor_syntax("%x `along` $along `by` ` ` `(` $before `,` $after `)` `with` $fill")
    # Unlike other views, a pad has elements that are not its operand's, so it takes no storage types.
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

    def index_map(self) -> dict[str, Length]:
        # In the padding this index is out of range. Lowering guards the read, and gives the fill there.
        return {self.along.data: variable(self.along.data) - self.before.data}

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        (x,) = inputs
        amounts = (evaluate(self.before.data, lengths), evaluate(self.after.data, lengths))
        widths = [amounts if name == self.along.data else (0, 0) for name in x.names]
        return Named(np.pad(x.values, widths, constant_values=self.fill.data.array(self.type.dtype)), x.names)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return build.slice(cotangent, self.along.data, self.before.data, self.source.lengths[self.along.data])
