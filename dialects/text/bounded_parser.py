"""xDSL's parser, with limits: no text may take far more time, memory or stack than its length suggests."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import IntegerType
from xdsl.ir import Attribute, Operation, TypeAttribute
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input, Position
from xdsl.utils.mlir_lexer import MLIRToken

from ngraph.dialects.symbolic.lengths import MAX_DEPTH, TooComplex
from ngraph.support.third_party.xdsl import HookedLexer, HookedParser

MAX_NESTING = 64
"""The deepest that ops, attributes and types may nest."""
MAX_DIGITS = 400
"""The most characters in a number, which is enough to write any f64 in full."""
MAX_EXPANDED = 2**20
"""The most elements in a `dense` attribute, and the most characters that an alias may expand to."""

_ALIAS_NAME = re.compile(r"[#!][\w$.-]+")


class _BoundedLexer(HookedLexer):
    """A lexer that refuses numbers which Python would convert slowly, or not at all."""

    def on_number(self, token: MLIRToken) -> None:
        if len(token.text) > MAX_DIGITS or not token.text.isascii():
            raise ParseError(token.span, f"a number is written with at most {MAX_DIGITS} ASCII digits")


class BoundedParser(HookedParser):
    """A parser that enforces the limits above, and reports every failure as a `ParseError`.

    `HookedParser` calls each `on_` method when it has read such a thing, which begins at `start` in the text.
    """

    def __init__(self, context: Context, text: str, source: str) -> None:
        super().__init__(context, _BoundedLexer(Input(text, source)))
        self._depth = 0
        self._alias_sizes: dict[str, int] = {}

    @contextmanager
    def _nested(self) -> Iterator[None]:
        """Count one level of nesting while an op, an attribute or a type is parsed.

        The errors that xDSL raises without a position, as it builds what it has read, get one here.
        """
        start = self.pos
        self._depth += 1
        try:
            if self._depth > MAX_NESTING:
                self.raise_error(f"ops, attributes and types nest at most {MAX_NESTING} deep")
            yield
        except (DiagnosticException, ValueError, ArithmeticError, TooComplex) as error:
            self.raise_error(str(error), start)
        except RecursionError:
            if self._depth > 1:  # Reporting needs some stack too, so the outermost level does it.
                raise
            # `_depth` does not count the brackets inside a length, so those can exhaust Python's stack.
            # `MAX_DEPTH` is how deeply a length may nest.
            self.raise_error(f"brackets nest too deeply here; keep within {MAX_DEPTH} levels")
        finally:
            self._depth -= 1

    def parse_operation(self) -> Operation:
        with self._nested():
            op = super().parse_operation()
            if isinstance(op, func.FuncOp):
                # The ops in a function are verified before it is, and they trust its properties.
                op.get_irdl_definition().verify(op)
            return op

    def parse_optional_attribute(self) -> Attribute | None:
        with self._nested():
            return super().parse_optional_attribute()

    def parse_optional_type(self) -> TypeAttribute | None:
        with self._nested():
            return super().parse_optional_type()

    def on_scalar_type(self, type: TypeAttribute, start: Position) -> None:
        if isinstance(type, IntegerType) and not 0 < type.bitwidth <= 64:
            self.raise_error("an integer type has from 1 to 64 bits", start)

    def on_dense_type(self, element_count: int, start: Position) -> None:
        if element_count > MAX_EXPANDED:
            self.raise_error(f"a dense attribute has at most {MAX_EXPANDED} elements", start)

    def on_alias(self, name: str, start: Position) -> None:
        """Limit an alias's expanded size, which can double with each alias that repeats the one before."""
        definition = self.lexer.input.content[start : self.pos]
        used_aliases = _ALIAS_NAME.findall(definition)
        size = len(definition) + sum(self._alias_sizes.get(alias, 0) for alias in used_aliases)
        self._alias_sizes[name] = size
        if size > MAX_EXPANDED:
            self.raise_error(f"an alias stands for at most {MAX_EXPANDED} characters", start)
