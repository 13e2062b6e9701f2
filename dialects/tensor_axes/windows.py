"""Convolution and pooling: ops that slide a window along named axes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_attr_definition, operand_def, prop_def
from xdsl.parser import AttrParser
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects import scalars
from ngraph.dialects.attributes import Axis, NameAttr, NamesAttr, TextListAttr
from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length, evaluate, maximum, spell
from ngraph.dialects.tensor_axes.base import (
    AxesOp,
    Named,
    Requirement,
    TensorType,
    check_axes,
    matching_lengths,
    tensor_syntax,
    type_of,
    union,
    without,
)
from ngraph.dialects.tensor_axes.reductions import contract, product_of_others
from ngraph.dialects.tensor_axes.unfolding import fold, unfold
from ngraph.dialects.tensors import check_integers
from ngraph.dialects.text.grammar import parse_length, parse_list, parse_name
from ngraph.support.dtypes import I32, NUMBERS
from ngraph.support.third_party.xdsl_ops import op_definition

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


@dataclass(frozen=True)
class Window:
    """A window that slides along one axis, written `R:3 along H stride 2 dilation 1 pad (1, 1)`.

    At position `p` of the window, its tap `r` reads element `p*stride + r*dilation - before` of that axis.
    """

    taps: Axis
    """The window's own axis, whose length is the kernel size."""
    along: str
    """The axis of the input that the window slides along."""
    stride: int = 1
    dilation: int = 1
    before: Length = 0
    """The padding ahead of the input, as `after` is the padding behind it."""
    after: Length = 0

    @property
    def span(self) -> Length:
        """The number of elements from the first tap to the last, inclusive."""
        return (self.taps.length - 1) * self.dilation + 1

    def positions(self, length: Length) -> Length:
        """Return the output's length: how many positions the window has along an axis of this length."""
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
            after = parse_length(parser)
            return Window(taps, along, stride, dilation, before, after)

    def map_lengths(self, change: Callable[[Length], Length]) -> Window:
        """Return this window with `change` applied to its number of taps and to its padding."""
        taps = Axis(self.taps.name, change(self.taps.length))
        return replace(self, taps=taps, before=change(self.before), after=change(self.after))


@irdl_attr_definition
class WindowsAttr(TextListAttr[Window]):
    """A list of windows, one for each axis that an op slides along."""

    name = "axes.windows"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Window, ...]:
        return parse_list(parser, Window.parse)

    def map_lengths(self, change: Callable[[Length], Length]) -> Self:
        return self.new(tuple(window.map_lengths(change) for window in self.data))


class SlidingOp(AxesOp):
    """The base of a convolution or a pool. Each axis that a window slides along keeps its name."""

    windows = prop_def(WindowsAttr)

    @property
    def taps(self) -> tuple[str, ...]:
        """The names of the windows' own axes."""
        return tuple(window.taps.name for window in self.windows.data)

    def windowed_type(self) -> TensorType:
        """Return the input's type as the windows see it: their positions, and an axis for each one's taps."""
        x = self.input_types[0]
        check_axes([window.along for window in self.windows.data], x)
        lengths = x.lengths
        for window in self.windows.data:
            if window.taps.name in lengths:
                raise VerifyException(f"the window's axis '{window.taps.name}' needs a name of its own")
            if min(window.stride, window.dilation) < 1:
                raise VerifyException(f"the stride and dilation of '{window}' must be at least 1")
            # The generic check on integers sees only what `Window.map_lengths` visits, which omits these two.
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
        """Unfold an array with NumPy, into the axes of `windowed_type`. Padding has the value `fill`."""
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


@op_definition
class ConvOp(SlidingOp):
    """A convolution: a dot of a filter with the windowed input, over the listed axes and the windows' own.

    Example: `axes.conv %x, %w over [C] sliding [R:3 along H pad (1, 1), S:3 along W pad (1, 1)]`

    As in a dot, any other shared axis is a batch axis, which is how groups are written. Padding is zeros.
    """

    name = "axes.conv"
    x = operand_def(TensorType)
    filter = operand_def(TensorType)
    over = prop_def(NamesAttr)
    assembly_format = tensor_syntax("%x `,` %filter `over` $over `sliding` $windows")

    def infer(self) -> TensorType:
        x = self.windowed_type()
        filter = type_of(self.filter)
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
        yield from matching_lengths([self.windowed_type(), type_of(self.filter)])

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return contract(self.windowed(inputs[0], 0, lengths), inputs[1], self.type.names)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        if position == 0:
            return build.transposed_conv(cotangent, self.filter, self.windows.data, type_of(self.x).lengths)
        return self._filter_vjp(build, cotangent)

    def _filter_vjp(self, build: AxesBuilder, cotangent: SSAValue) -> SSAValue:
        """Build the filter's cotangent, as a convolution of the input in which `cotangent` is the filter.

        Positions and taps swap roles, and so do strides and dilations.
        """
        windows = self.windows.data
        swapped = []
        for window in windows:
            cotangent = build.rename(cotangent, {window.along: window.taps.name})
            taps = Axis(window.taps.name, self.type.lengths[window.along])
            swapped.append(replace(window, taps=taps, stride=window.dilation, dilation=window.stride))
        kept = {*type_of(self.filter).names, *(window.along for window in windows)}
        batch_axes = [name for name in type_of(self.x).names if name not in kept]
        gradient = build.conv(self.x, cotangent, batch_axes, swapped)
        # If a stride left the end of the input unread, there are more positions than the filter has taps.
        for window in windows:
            gradient = build.slice(gradient, window.along, 0, window.taps.length)
        return build.rename(gradient, {window.along: window.taps.name for window in windows})


@op_definition
class PoolOp(SlidingOp):
    """A pool: the sum, prod, max or min of each window. Padding is left out.

    Example: `axes.pool max %x sliding [R:2 along H stride 2]`
    """

    name = "axes.pool"
    x = operand_def(TensorType)
    kind = prop_def(NameAttr)
    assembly_format = tensor_syntax("$kind %x `sliding` $windows")

    def infer(self) -> TensorType:
        x = self.windowed_type()
        scalars.check_reduction(self.kind.data, x.dtype)
        return TensorType.of(without(x.lengths, self.taps), x.dtype)

    @property
    def _identity(self) -> float:
        """The padding value that leaves the reduction unchanged."""
        return scalars.REDUCTIONS[self.kind.data].identity(self.type.dtype)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        x = self.windowed(inputs[0], self._identity, lengths)
        return Named(scalars.reduce(self.kind.data, x.values, x.axes(self.taps)), x.others(self.taps))

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        """Build the VJP of a reduction of the unfolded windows, and fold it back.

        Unlike in `axes.reduce`, the first of the elements that tie for a max or a min takes the whole
        cotangent.
        """
        windows = self.windows.data
        patches = self.x
        for window in windows:
            patches = unfold(build, patches, window, self._identity)

        g = build.expr(cotangent)
        if self.kind.data == "prod":
            g = g * product_of_others(build, patches, self.taps)
        elif self.kind.data in ("max", "min"):
            winner = build.first_position(patches, self.result, self.taps)
            tap_numbers = build.position(dict(window.taps for window in windows), I32)
            g = where(build.expr(tap_numbers) == winner, g, 0)

        gradient = build.broadcast(g.value, type_of(patches).lengths)
        for window in windows:
            gradient = fold(build, gradient, window, type_of(self.x).lengths[window.along])
        return gradient
