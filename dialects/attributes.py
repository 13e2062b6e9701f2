"""The attributes that the three levels share, each with its text form.

They hold plain Python values, so a pass reads `op.over.data` and finds a tuple of strings.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
from xdsl.ir import Data, Dialect, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ngraph.dialects.syntax import Nominal
from ngraph.support.dtypes import NAMES, Array, DType, extremes, kind_of
from ngraph.support.lengths import (
    FUNCTIONS,
    Length,
    check_term_count,
    from_terms,
    is_nonnegative,
    spell,
    symbol,
    terms,
    variable,
)
from ngraph.support.ranks import KINDS, Route

T = TypeVar("T")
_BARE_SYMBOL = re.compile(r"\?\s*([,>\]]|along\b)")


def parse_list(parser: AttrParser, parse_item: Callable[[AttrParser], T]) -> tuple[T, ...]:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_item(parser)))


def spell_list(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def parse_name(parser: AttrParser) -> str:
    name = parser.parse_optional_identifier_or_str_literal()
    if name is None:
        parser.raise_error("expected a name")
    return name


def parse_ranks(parser: AttrParser) -> tuple[int, ...]:
    ranks = parse_list(parser, lambda parser: parser.parse_integer(allow_boolean=False, allow_negative=False))
    if len(set(ranks)) < len(ranks):
        parser.raise_error("a rank is listed twice")
    return ranks


def parse_length(parser: AttrParser) -> Length:
    """Sums of products of integers, variables, `?symbols`, `min(a, b)` and `max(a, b)`."""
    parts = [*terms(_parse_product(parser))]
    while sign := parser.parse_optional_punctuation("+") or parser.parse_optional_punctuation("-"):
        parts += terms(_parse_product(parser) * (1 if sign == "+" else -1))
        check_term_count(len(parts))
    return from_terms(parts)


def _parse_product(parser: AttrParser) -> Length:
    value = _parse_factor(parser)
    while True:
        if any(coefficient.bit_length() > 64 for _, coefficient in terms(value)):
            parser.raise_error("a number in a length must fit in 64 bits")
        if parser.parse_optional_punctuation("*"):
            value = value * _parse_factor(parser)
        elif function := parser.parse_optional_keyword_in(("floordiv", "mod")):
            start = parser.pos
            divisor = _parse_factor(parser)
            if divisor == 0 or not is_nonnegative(divisor):
                parser.raise_error(f"a divisor must be positive, but is {divisor}", start)
            value = FUNCTIONS[function](value, divisor)
        else:
            return value


def _parse_factor(parser: AttrParser) -> Length:
    if parser.parse_optional_punctuation("-"):
        return -_parse_factor(parser)
    if parser.parse_optional_punctuation("?"):
        return symbol(parse_name(parser))
    if parser.parse_optional_punctuation("("):
        value = parse_length(parser)
        parser.parse_punctuation(")")
        return value
    if function := parser.parse_optional_keyword_in(("min", "max")):
        with parser.in_parens():
            left = parse_length(parser)
            parser.parse_punctuation(",")
            return FUNCTIONS[function](left, parse_length(parser))
    if (number := parser.parse_optional_integer(allow_boolean=False)) is not None:
        return number
    name = parser.parse_optional_identifier_or_str_literal()
    if name is None:
        parser.raise_error("expected a length: a whole number, or ? for one that is set at run time")
    return variable(name)


class Axis(NamedTuple):
    name: str
    length: Length

    def __str__(self) -> str:
        return f"{spell(self.name)}:{'?' if self.length == symbol(self.name) else self.length}"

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
    name, count = wanted, 0
    while name in taken:
        count += 1
        name = f"{wanted}{count}"
    return name


def as_axes(lengths: Mapping[str, Length]) -> tuple[Axis, ...]:
    return tuple(Axis(*item) for item in lengths.items())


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


class Spelled(SpacedOpaqueSyntaxAttribute, Data[T], Generic[T], metaclass=Nominal):
    """An attribute that prints as one string."""

    def spelling(self) -> str:
        return str(self.data)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.spelling())

    def map_lengths(self, change: Callable[[Length], Length]) -> Self:
        """With each length inside changed, for an attribute that axes-level ops hold."""
        return self


class SpelledList(Spelled[tuple[T, ...]], Generic[T]):
    def spelling(self) -> str:
        return spell_list(self.data)


@irdl_attr_definition
class NameAttr(Spelled[str]):
    name = "ng.name"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        return parse_name(parser)

    def spelling(self) -> str:
        return self.data if self.data in FUNCTIONS else spell(self.data)


@irdl_attr_definition
class NamesAttr(SpelledList[str]):
    name = "ng.names"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[str, ...]:
        return parse_list(parser, parse_name)

    def spelling(self) -> str:
        return spell_list(NameAttr(name).spelling() for name in self.data)


@irdl_attr_definition
class LengthAttr(Spelled[Length]):
    name = "ng.length"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Length:
        return parse_length(parser)

    def map_lengths(self, change: Callable[[Length], Length]) -> Self:
        return self.new(change(self.data))


@irdl_attr_definition
class RouteAttr(Spelled[Route]):
    """`all_reduce [0, 1] channel 3`"""

    name = "ng.route"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Route:
        kind = parser.parse_optional_keyword_in(KINDS)
        if kind is None or not (ranks := parse_ranks(parser)):
            parser.raise_error(f"expected some ranks after one of {', '.join(KINDS)}")
        parser.parse_keyword("channel")
        return Route(kind, ranks, parser.parse_integer())

    def spelling(self) -> str:
        return f"{self.data.kind} {spell_list(self.data.ranks)} channel {self.data.channel}"


@irdl_attr_definition
class IndicesAttr(SpelledList[Length]):
    name = "ng.indices"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Length, ...]:
        return parse_list(parser, parse_length)


@irdl_attr_definition
class AxesAttr(SpelledList[Axis]):
    name = "ng.axes"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Axis, ...]:
        return parse_list(parser, Axis.parse)


@irdl_attr_definition
class BoundsAttr(SpelledList[Bound]):
    name = "ng.bounds"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Bound, ...]:
        return parse_list(parser, Bound.parse)


@dataclass(frozen=True)
class Literal:
    """A number, or nested lists of numbers, as written. The op that holds it gives it a type."""

    shape: tuple[int, ...]
    words: tuple[str, ...]
    """Kept as text, so that NaN equals itself and -0.0 differs from 0.0."""

    @staticmethod
    def of(values: Array) -> Literal:
        return Literal(values.shape, tuple(str(value).lower() for value in values.flat))

    def array(self, dtype: DType) -> Array:
        numbers = [float(w) if kind_of(dtype) == "f" and w[-1].isdigit() else _number(w) for w in self.words]
        with np.errstate(over="ignore"):
            return np.array(numbers, dtype).reshape(self.shape)

    def misfit(self, dtype: DType, scalar: bool = False) -> str | None:
        """Why these numbers cannot have a type, if they cannot."""
        if scalar and self.shape:
            return "expected one number, not a list"
        low, high = extremes(dtype)
        for word in self.words if kind_of(dtype) != "f" else ():
            value = _number(word)
            if not (low <= value <= high and value == int(value)):
                return f"{word} is not a value of type {NAMES[dtype]}"
        return None

    def __str__(self) -> str:
        # MLIR's floats need a point: 1e-05 would lex as 1, e, -, 05.
        parts = [w.replace("e", ".0e") if w[-1].isdigit() and "." not in w else w for w in self.words]
        for axis, length in reversed(list(enumerate(self.shape))):
            count = math.prod(self.shape[:axis])
            parts = [spell_list(parts[i * length : (i + 1) * length]) for i in range(count)]
        return parts[0]

    @staticmethod
    def parse(parser: AttrParser) -> Literal:
        start = parser.pos
        rows = parser.parse_optional_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: Literal.parse(parser)
        )
        if rows is not None:
            if len({row.shape for row in rows}) > 1:
                parser.raise_error("the rows of this list differ in length", start)
            shape = rows[0].shape if rows else ()
            return Literal((len(rows), *shape), tuple(word for row in rows for word in row.words))
        sign = parser.parse_optional_punctuation("-") or ""
        word = parser.parse_optional_keyword_in(("inf", "nan") if sign else ("inf", "nan", "true", "false"))
        if word is None:
            number = None if parser.parse_optional_punctuation("-") else parser.parse_optional_number()
            if number is None:
                parser.raise_error("expected a number, or a list of numbers in square brackets")
            word = str(number)
        return Literal((), (sign + word,))


def _number(word: str) -> Any:
    if word in ("true", "false"):
        return word == "true"
    return int(word) if word.lstrip("-").isdigit() else float(word)


@irdl_attr_definition
class LiteralAttr(Spelled[Literal]):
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
