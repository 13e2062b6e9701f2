"""The attributes that the three levels share, each with its text form.

They hold plain Python values, so a pass reads `op.over.data` and finds a tuple of strings.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np
from xdsl.ir import Data, Dialect, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ngraph.dialects.literals import Literal
from ngraph.dialects.ranks import KINDS, Route
from ngraph.dialects.symbolic.lengths import (
    FUNCTIONS,
    Length,
    spell,
    symbol,
)
from ngraph.dialects.text.grammar import parse_length, parse_list, parse_name, parse_ranks, spell_list
from ngraph.dialects.text.syntax import Nominal
from ngraph.support.dtypes import Array, DType

T = TypeVar("T")
_BARE_SYMBOL = re.compile(r"\?\s*([,>\]]|along\b)")
"""A `?` with no name after it, as in `N:?`."""


class Axis(NamedTuple):
    """A named axis and its length: `F:784`, or `N:?` for a dynamic dimension."""

    name: str
    length: Length

    def __str__(self) -> str:
        length = "?" if self.length == symbol(self.name) else self.length
        return f"{spell(self.name)}:{length}"

    @staticmethod
    def parse(parser: AttrParser) -> Axis:
        name = parse_name(parser)
        parser.parse_punctuation(":")
        # A bare ? is short for the symbol that is named like the axis.
        if _BARE_SYMBOL.match(parser.lexer.input.content, parser.pos):
            parser.parse_punctuation("?")
            return Axis(name, symbol(name))
        return Axis(name, parse_length(parser))


def fresh_name(wanted: str, taken: Collection[str]) -> str:
    """Return the first of `wanted`, `wanted1`, `wanted2` and so on that is not taken."""
    name = wanted
    count = 0
    while name in taken:
        count += 1
        name = f"{wanted}{count}"
    return name


def as_axes(lengths: Mapping[str, Length]) -> tuple[Axis, ...]:
    return tuple(map(Axis._make, lengths.items()))


class Bound(NamedTuple):
    """The condition `0 <= position < length`."""

    position: Length
    length: Length

    def __str__(self) -> str:
        return f"{self.position} in {self.length}"

    @staticmethod
    def parse(parser: AttrParser) -> Bound:
        position = parse_length(parser)
        parser.parse_keyword("in")
        return Bound(position, parse_length(parser))


class TextAttr(SpacedOpaqueSyntaxAttribute, Data[T], Generic[T], metaclass=Nominal):
    """The base of an attribute that holds one Python value, and has a text form of its own."""

    def __post_init__(self) -> None:
        self.verify()  # xDSL's own also tests the class, which takes longer than making the attribute.

    def spelling(self) -> str:
        """Return the attribute's value as the IR writes it."""
        return str(self.data)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.spelling())

    def map_lengths(self, change: Callable[[Length], Length]) -> Self:
        """Return this attribute with `change` applied to each length inside it.

        Only the attributes that hold lengths for axes-level ops override this.
        """
        return self


class TextListAttr(TextAttr[tuple[T, ...]], Generic[T]):
    """The base of an attribute that holds a tuple, written `[a, b, ...]`."""

    def spelling(self) -> str:
        return spell_list(self.data)


@irdl_attr_definition
class NameAttr(TextAttr[str]):
    """One name: of an axis, a function such as `add`, or an element type."""

    name = "ng.name"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        return parse_name(parser)

    def spelling(self) -> str:
        # `max` needs quotes only inside a length, where it would be read as a function.
        return self.data if self.data in FUNCTIONS else spell(self.data)


@irdl_attr_definition
class NamesAttr(TextListAttr[str]):
    """A list of names, such as `[H, W]`."""

    name = "ng.names"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[str, ...]:
        return parse_list(parser, parse_name)

    def spelling(self) -> str:
        return spell_list(NameAttr(name).spelling() for name in self.data)


@irdl_attr_definition
class LengthAttr(TextAttr[Length]):
    """One length or index expression, such as `2*?N + 1`."""

    name = "ng.length"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Length:
        return parse_length(parser)

    def map_lengths(self, change: Callable[[Length], Length]) -> Self:
        return self.new(change(self.data))


@irdl_attr_definition
class RouteAttr(TextAttr[Route]):
    """The route of a collective, such as `all_reduce [0, 1] channel 3`."""

    name = "ng.route"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Route:
        kind = parser.parse_optional_keyword_in(KINDS)
        ranks = parse_ranks(parser) if kind else ()
        if kind is None or not ranks:
            parser.raise_error(f"expected some ranks after one of {', '.join(KINDS)}")
        parser.parse_keyword("channel")
        return Route(kind, ranks, parser.parse_integer())

    def spelling(self) -> str:
        return f"{self.data.kind} {spell_list(self.data.ranks)} channel {self.data.channel}"


@irdl_attr_definition
class IndicesAttr(TextListAttr[Length]):
    """A list of index expressions or sizes, such as `[N, 2*H + R]`."""

    name = "ng.indices"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Length, ...]:
        return parse_list(parser, parse_length)

    def map_lengths(self, change: Callable[[Length], Length]) -> Self:
        return type(self)(tuple(map(change, self.data)))


@irdl_attr_definition
class AxesAttr(TextListAttr[Axis]):
    """A list of axes with their lengths, such as `[N:?, F:784]`."""

    name = "ng.axes"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Axis, ...]:
        return parse_list(parser, Axis.parse)


@irdl_attr_definition
class BoundsAttr(TextListAttr[Bound]):
    """A list of bounds checks, such as `[H + R - 1 in 56]`."""

    name = "ng.bounds"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Bound, ...]:
        return parse_list(parser, Bound.parse)


@irdl_attr_definition
class LiteralAttr(TextAttr[Literal]):
    """A number or nested lists of numbers, such as `[1.0, 2.0]`."""

    name = "ng.literal"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Literal:
        return Literal.parse(parser)

    @staticmethod
    def of(value: float | Array, dtype: DType) -> LiteralAttr:
        return LiteralAttr(Literal.of(np.asarray(value, dtype)))


NG = Dialect(
    "ng", [], [NameAttr, NamesAttr, LengthAttr, RouteAttr, IndicesAttr, AxesAttr, BoundsAttr, LiteralAttr]
)
