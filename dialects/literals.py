"""Numeric literals: their text in the IR, and their conversion to and from NumPy arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.parser import AttrParser

from ngraph.dialects.text.grammar import spell_list
from ngraph.support.dtypes import NAMES, Array, DType, extremes, kind_of


@dataclass(frozen=True)
class Literal:
    """A number, or nested lists of numbers, as written. The op that holds it gives it a type."""

    shape: tuple[int, ...]
    words: tuple[str, ...]
    """The text of each number, in row-major order. As text, NaN equals itself and -0.0 differs from 0.0."""

    @staticmethod
    def of(values: Array) -> Literal:
        return Literal(values.shape, tuple(str(value).lower() for value in values.flat))

    def array(self, dtype: DType) -> Array:
        """Return the numbers as an array of one type. A float that is too large for it becomes infinite."""
        is_float = kind_of(dtype) == "f"
        # Read as an integer, `-0` would lose its sign.
        numbers = [float(word) if is_float and _has_digits(word) else _number(word) for word in self.words]
        with np.errstate(over="ignore"):
            return np.array(numbers, dtype).reshape(self.shape)

    def mismatch(self, dtype: DType, scalar: bool = False) -> str | None:
        """Return the reason why these numbers cannot have a type, or None if they can.

        With `scalar`, a list is a mismatch too.
        """
        if scalar and self.shape:
            return "expected one number, not a list"
        if kind_of(dtype) == "f":
            return None
        low, high = extremes(dtype)
        for word in self.words:
            value = _number(word)
            if not (low <= value <= high and value == int(value)):
                return f"{word} is not a value of type {NAMES[dtype]}"
        return None

    def __str__(self) -> str:
        parts = [_with_decimal_point(word) for word in self.words]
        # Group the parts into bracketed lists, from the innermost axis outwards.
        for axis in reversed(range(len(self.shape))):
            length = self.shape[axis]
            list_count = math.prod(self.shape[:axis])
            parts = [spell_list(parts[i * length : (i + 1) * length]) for i in range(list_count)]
        return parts[0]

    @staticmethod
    def parse(parser: AttrParser) -> Literal:
        start = parser.pos
        rows = parser.parse_optional_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: Literal.parse(parser)
        )
        if rows is None:
            return Literal((), (_parse_word(parser),))
        if len({row.shape for row in rows}) > 1:
            parser.raise_error("the rows of this list differ in length", start)
        row_shape = rows[0].shape if rows else ()
        words = tuple(word for row in rows for word in row.words)
        return Literal((len(rows), *row_shape), words)


def _parse_word(parser: AttrParser) -> str:
    """Parse one number, `inf`, `nan`, `true` or `false`, and return its text."""
    sign = parser.parse_optional_punctuation("-") or ""
    keywords = ("inf", "nan") if sign else ("inf", "nan", "true", "false")
    keyword = parser.parse_optional_keyword_in(keywords)
    if keyword is not None:
        return sign + keyword
    has_second_sign = parser.parse_optional_punctuation("-")  # xDSL would read it as part of the number.
    number = None if has_second_sign else parser.parse_optional_number()
    if number is None:
        parser.raise_error("expected a number, or a list of numbers in square brackets")
    return sign + str(number)


def _has_digits(word: str) -> bool:
    """Tell whether a word is written in digits, unlike `inf`, `nan`, `true` and `false`."""
    return word[-1].isdigit()


def _with_decimal_point(word: str) -> str:
    """Turn `1e-05` into `1.0e-05`. MLIR would lex the first as the four tokens 1, e, - and 05."""
    if _has_digits(word) and "." not in word:
        return word.replace("e", ".0e")
    return word


def _number(word: str) -> Any:
    """Return the bool, int or float that a word stands for."""
    if word in ("true", "false"):
        return word == "true"
    return int(word) if word.lstrip("-").isdigit() else float(word)
