"""xDSL's parser, with limits: no text may take far more time, memory or stack than its length suggests."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import IntegerType
from xdsl.ir import Attribute, Operation, TypeAttribute
from xdsl.parser import Parser, ParserState
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input, Position
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken

from ngraph.dialects.symbolic.lengths import MAX_DEPTH, TooComplex

MAX_NESTING = 64
MAX_DIGITS = 400
"""Enough for any f64 in full."""
MAX_EXPANDED = 2**20
"""The elements of a `dense` attribute, and the characters that an alias stands for."""


class _Lexer(MLIRLexer):
    # xDSL's own backtracks, and takes exponential time over a string that is not closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')

    def _lex_number(self, start_pos: Position) -> MLIRToken:
        token = super()._lex_number(start_pos)
        if len(token.text) > MAX_DIGITS or not token.text.isascii():
            raise ParseError(token.span, f"a number is written with at most {MAX_DIGITS} ASCII digits")
        return token


class BoundedParser(Parser):
    def __init__(self, context: Context, text: str, source: str) -> None:
        super().__init__(context, "", source)
        self._parser_state = ParserState(_Lexer(Input(text, source)))
        self._depth = 0
        self._alias_sizes: dict[str, int] = {}

    @contextmanager
    def _nested(self) -> Iterator[None]:
        """Also gives a place to the errors that xDSL raises without one, as it builds what it has read."""
        start, self._depth = self.pos, self._depth + 1
        try:
            if self._depth > MAX_NESTING:
                self.raise_error(f"ops, attributes and types nest at most {MAX_NESTING} deep")
            yield
        except (DiagnosticException, ValueError, ArithmeticError, TooComplex) as error:
            self.raise_error(str(error), start)
        except RecursionError:
            if self._depth > 1:  # Reporting it needs some stack too.
                raise
            self.raise_error(f"brackets nest too deeply here; keep within {MAX_DEPTH} levels")
        finally:
            self._depth -= 1

    def parse_operation(self) -> Operation:
        with self._nested():
            op = super().parse_operation()
            if isinstance(op, func.FuncOp):  # The ops inside are verified first, and trust its properties.
                op.get_irdl_definition().verify(op)
            return op

    def parse_optional_attribute(self) -> Attribute | None:
        with self._nested():
            return super().parse_optional_attribute()

    def parse_optional_type(self) -> TypeAttribute | None:
        with self._nested():
            return super().parse_optional_type()

    def _parse_optional_integer_or_float_type(self) -> TypeAttribute | None:
        start, type = self.pos, super()._parse_optional_integer_or_float_type()
        if isinstance(type, IntegerType) and not 0 < type.bitwidth <= 64:
            self.raise_error("an integer type has from 1 to 64 bits", start)
        return type

    def _parse_dense_literal_type(self) -> Any:
        start, type = self.pos, super()._parse_dense_literal_type()
        if type.element_count() > MAX_EXPANDED:
            self.raise_error(f"a dense attribute has at most {MAX_EXPANDED} elements", start)
        return type

    def _parse_alias_def(self) -> None:
        start, name = self.pos, self._current_token.text
        super()._parse_alias_def()  # type: ignore[no-untyped-call]
        text = self.lexer.input.content[start : self.pos]
        used = re.findall(r"[#!][\w$.-]+", text)
        self._alias_sizes[name] = size = len(text) + sum(self._alias_sizes.get(each, 0) for each in used)
        if size > MAX_EXPANDED:
            self.raise_error(f"an alias stands for at most {MAX_EXPANDED} characters", start)
