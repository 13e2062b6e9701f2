"""Convolution and pooling: ops that slide a window along named axes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, operand_def, prop_def
from xdsl.parser import AttrParser
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects import scalars
from ngraph.dialects.attributes import Axis, NameAttr, NamesAttr, SpelledList
from ngraph.dialects.symbolic.lengths import Length, evaluate, maximum, spell
from ngraph.dialects.tensor_axes.base import (
    AxesOp,
    Named,
    Requirement,
    TensorType,
    agreement,
    check_axes,
    tensor_syntax,
    type_of,
    union,
    without,
)
from ngraph.dialects.tensor_axes.reductions import contract, product_of_others
from ngraph.dialects.tensor_axes.unfolding import folded, unfolded
from ngraph.dialects.tensors import check_integers
from ngraph.dialects.text.grammar import parse_length, parse_list, parse_name
from ngraph.support.dtypes import I32, NUMBERS

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


@dataclass(frozen=True)
class Window:
    """`R:3 along H stride 2 dilation 1 pad (1, 1)`: `[p, r]` is `p*stride + r*dilation - before`."""

    taps: Axis
    along: str
    stride: int = 1
    dilation: int = 1
    before: Length = 0
    after: Length = 0

    @property
    def span(self) -> Length:
        return (self.taps.length - 1) * self.dilation + 1

    def positions(self, length: Length) -> Length:
        """How many times the window fits along an axis."""
        return maximum((length + self.before + self.after - self.span) // self.stride + 1, 0)

    def __str__(self) -> str:
        text = f"{spell(self.taps.name)}:{self.taps.length} along {spell(self.along)}"
        if self.stride != 1:
            text += f" stride {self.stride}"
        if self.dilation != 1:
            text += f" dilation {self.dilation}"
        if self.before or self.after:
            text += f" pad ({self.before}, {self.after})"
        return text

    @staticmethod
    def parse(parser: AttrParser) -> Window:
        taps = Axis.parse(parser)
        parser.parse_keyword("along")
        along = parse_name(parser)
        stride = parser.parse_integer() if parser.parse_optional_keyword("stride") else 1
        dilation = parser.parse_integer() if parser.parse_optional_keyword("dilation") else 1
        if not parser.parse_optional_keyword("pad"):
            return Window(taps, along, stride, dilation)
        with parser.in_parens():
            before = parse_length(parser)
            parser.parse_punctuation(",")
            return Window(taps, along, stride, dilation, before, parse_length(parser))


@irdl_attr_definition
class WindowsAttr(SpelledList[Window]):
    name = "axes.windows"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Window, ...]:
        return parse_list(parser, Window.parse)

    def map_lengths(self, change: Callable[[Length], Length]) -> Self:
        return self.new(
            tuple(
                replace(
                    w,
                    taps=Axis(w.taps.name, change(w.taps.length)),
                    before=change(w.before),
                    after=change(w.after),
                )
                for w in self.data
            )
        )


class SlidingOp(AxesOp):
    """The result keeps the name of each axis that a window slides along, with a new length."""

    windows = prop_def(WindowsAttr)

    @property
    def taps(self) -> tuple[str, ...]:
        return tuple(window.taps.name for window in self.windows.data)

    def windowed_type(self) -> TensorType:
        """The input as the windows see it: their positions, and an axis for each one's taps."""
        x = self.input_types[0]
        check_axes([window.along for window in self.windows.data], x)
        lengths = x.lengths
        for window in self.windows.data:
            if window.taps.name in lengths:
                raise VerifyException(f"the window's axis '{window.taps.name}' needs a name of its own")
            if min(window.stride, window.dilation) < 1:
                raise VerifyException(f"the stride and dilation of '{window}' must be at least 1")
            check_integers(max(window.stride, window.dilation))
            lengths[window.along] = window.positions(lengths[window.along])
            lengths[window.taps.name] = window.taps.length
        return TensorType.of(lengths, x.dtype)

    def requirements(self) -> Iterator[Requirement]:
        for window in self.windows.data:
            yield Requirement.at_most(1, window.taps.length, f"the window '{window}' is empty")
            length = self.input_types[0].lengths[window.along]
            message = f"the window '{window}' does not fit in a length of {length}"
            yield Requirement.at_most(window.span, window.before + length + window.after, message)
            for amount in (window.before, window.after):
                yield Requirement.at_most(0, amount, f"the padding of '{window}' is negative")

    def windowed(self, x: Named, fill: float, lengths: Mapping[str, int]) -> Named:
        for window in self.windows.data:
            (axis,) = x.axes([window.along])
            length = x.values.shape[axis]
            starts = np.arange(evaluate(window.positions(length), lengths)) * window.stride
            offsets = np.arange(evaluate(window.taps.length, lengths)) * window.dilation
            index = starts[:, None] + offsets - evaluate(window.before, lengths)
            # Every index that is outside reads one extra element, which holds the fill.
            extra = np.full((*x.values.shape[:axis], 1, *x.values.shape[axis + 1 :]), fill, x.values.dtype)
            index = np.where((index >= 0) & (index < length), index, length)
            values = np.concatenate([x.values, extra], axis).take(index, axis)
            x = Named(values, (*x.names[: axis + 1], window.taps.name, *x.names[axis + 1 :]))
        return x


@irdl_op_definition
class ConvOp(SlidingOp):
    """`axes.conv %x, %w over [C] sliding [R:3 along H pad (1, 1), S:3 along W pad (1, 1)]`

    A dot of the filter with the windowed input, over the listed axes and the windows' own. As in a
    dot, any other shared axis is a batch axis: that is how groups are written. Padding is zeros.
    """

    name = "axes.conv"
    x = operand_def(TensorType)
    filter = operand_def(TensorType)
    over = prop_def(NamesAttr)
    assembly_format = tensor_syntax("%x `,` %filter `over` $over `sliding` $windows")

    def infer(self) -> TensorType:
        x, filter = self.windowed_type(), type_of(self.filter)
        check_axes(self.over.data, type_of(self.x))
        check_axes(self.over.data + self.taps, filter)
        for window in self.windows.data:
            if window.along in filter.names:
                raise VerifyException(
                    f"the filter slides along '{window.along}', so it cannot have that axis"
                )
        dtype = scalars.common_dtype([x.dtype, filter.dtype], NUMBERS)
        return TensorType.of(without(union([x, filter]), self.over.data + self.taps), dtype)

    def requirements(self) -> Iterator[Requirement]:
        yield from super().requirements()
        yield from agreement([self.windowed_type(), type_of(self.filter)])

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return contract(self.windowed(inputs[0], 0, lengths), inputs[1], self.type.names)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        x, filter, windows = type_of(self.x), type_of(self.filter), self.windows.data
        if position == 0:
            return build.transposed_conv(cotangent, self.filter, windows, x.lengths)
        # The cotangent slides over the input in turn. Its taps are the result's positions.
        for window in windows:
            cotangent = build.rename(cotangent, {window.along: window.taps.name})
        positions = self.type.lengths
        swapped = [
            replace(w, taps=Axis(w.taps.name, positions[w.along]), stride=w.dilation, dilation=w.stride)
            for w in windows
        ]
        along = [window.along for window in windows]
        gradient = build.conv(
            self.x, cotangent, [n for n in x.names if n not in (*filter.names, *along)], swapped
        )
        for window in windows:
            gradient = build.slice(gradient, window.along, 0, window.taps.length)
        return build.rename(gradient, {window.along: window.taps.name for window in windows})


@irdl_op_definition
class PoolOp(SlidingOp):
    """`axes.pool max %x sliding [R:2 along H stride 2]`: a reduction of each window, less its padding."""

    name = "axes.pool"
    x = operand_def(TensorType)
    kind = prop_def(NameAttr)
    assembly_format = tensor_syntax("$kind %x `sliding` $windows")

    def infer(self) -> TensorType:
        x = self.windowed_type()
        scalars.check_reduction(self.kind.data, x.dtype)
        return TensorType.of(without(x.lengths, self.taps), x.dtype)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        x = self.windowed(inputs[0], scalars.REDUCTIONS[self.kind.data].identity(self.type.dtype), lengths)
        return Named(scalars.reduce(self.kind.data, x.values, x.axes(self.taps)), x.others(self.taps))

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        """As for a reduction of the unfolded windows, except that the first of a tie takes all."""
        kind, windows, seen = self.kind.data, self.windows.data, self.x
        for w in windows:
            seen = unfolded(build, seen, w, scalars.REDUCTIONS[kind].identity(self.type.dtype))
        if kind == "prod":
            cotangent = build.apply("mul", cotangent, product_of_others(build, seen, self.taps))
        elif kind != "sum":
            first = build.first_position(seen, self.result, self.taps)
            taps = build.position({w.taps.name: w.taps.length for w in windows}, I32)
            cotangent = build.apply("where", build.apply("equal", taps, first), cotangent, 0)
        gradient = build.broadcast(cotangent, type_of(seen).lengths)
        for w in windows:
            gradient = folded(build, gradient, w, type_of(self.x).lengths[w.along])
        return gradient
