"""The pieces of text that attributes and types are made of: lists, names, ranks and lengths."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from xdsl.parser import AttrParser

from ngraph.dialects.symbolic.lengths import (
    FUNCTIONS,
    Length,
    check_term_count,
    from_terms,
    is_nonnegative,
    symbol,
    terms,
    variable,
)

T = TypeVar("T")


def parse_list(parser: AttrParser, parse_item: Callable[[AttrParser], T]) -> tuple[T, ...]:
    """Parse `[a, b, ...]`, reading each item with `parse_item`."""
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_item(parser)))


def spell_list(items: Iterable[object]) -> str:
    """Return the text `[a, b, ...]` for some items."""
    return f"[{', '.join(map(str, items))}]"


def parse_name(parser: AttrParser) -> str:
    """Parse a name, which is an identifier or a quoted string."""
    name = parser.parse_optional_identifier_or_str_literal()
    if name is None:
        parser.raise_error("expected a name")
    return name


def parse_ranks(parser: AttrParser) -> tuple[int, ...]:
    """Parse a list of distinct MPI ranks, such as `[0, 2]`."""
    ranks = parse_list(parser, _parse_rank)
    if len(set(ranks)) < len(ranks):
        parser.raise_error("a rank is listed twice")
    return ranks


def _parse_rank(parser: AttrParser) -> int:
    return parser.parse_integer(allow_boolean=False, allow_negative=False)


def parse_length(parser: AttrParser) -> Length:
    """Parse a length or an index expression, by recursive descent.

    The grammar is:

        length  ::= product (("+" | "-") product)*
        product ::= factor (("*" | "floordiv" | "mod") factor)*
        factor  ::= integer | name | "?" name | "-" factor | "(" length ")"
                  | ("min" | "max") "(" length "," length ")"
    """
    # The terms are normalized once, at the end, so that a long sum does not take quadratic time.
    parts = list(terms(_parse_product(parser)))
    while sign := parser.parse_optional_punctuation("+") or parser.parse_optional_punctuation("-"):
        operand = _parse_product(parser)
        parts += terms(operand if sign == "+" else -operand)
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
            right = parse_length(parser)
            return FUNCTIONS[function](left, right)
    number = parser.parse_optional_integer(allow_boolean=False)
    if number is not None:
        return number
    name = parser.parse_optional_identifier_or_str_literal()
    if name is None:
        parser.raise_error("expected a length: a whole number, or ? for one that is set at run time")
    return variable(name)
