"""Numbers as the IR writes them, and as arrays of a type."""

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
    """Kept as text, so that NaN equals itself and -0.0 differs from 0.0."""

    @staticmethod
    def of(values: Array) -> Literal:
        return Literal(values.shape, tuple(str(value).lower() for value in values.flat))

    def array(self, dtype: DType) -> Array:
        numbers = [float(w) if kind_of(dtype) == "f" and w[-1].isdigit() else _number(w) for w in self.words]
        with np.errstate(over="ignore"):
            return np.array(numbers, dtype).reshape(self.shape)

    def mismatch(self, dtype: DType, scalar: bool = False) -> str | None:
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
