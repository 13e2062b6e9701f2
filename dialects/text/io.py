"""IR from text and to text."""

import bisect
import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from importlib import import_module
from io import StringIO

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import (
    ArrayAttr,
    Builtin,
    DictionaryAttr,
    FileLineColLoc,
    IntAttr,
    ModuleOp,
    StringAttr,
    UnknownLoc,
)
from xdsl.ir import Dialect, Operation, SSAValue
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Span

from ngraph.dialects.diagnostics import verify
from ngraph.dialects.functions import NAME, is_entry
from ngraph.dialects.text.bounded_parser import BoundedParser
from ngraph.support.errors import NGraphError

_DIALECTS = {
    "ng": "ngraph.dialects.attributes:NG",
    "axes": "ngraph.dialects.tensor_axes:AXES",
    "kernels": "ngraph.dialects.kernels:KERNELS",
    "loops": "ngraph.dialects.loops:LOOPS",
    **{
        n.lower(): f"xdsl.dialects.{n.lower()}:{n}"
        for n in ("Func", "Scf", "Arith", "Math", "MemRef", "Vector")
    },
}
_CLEARER = {
    "in block definition": "expected another op, or the closing }",
    "Could not parse entire input!": "expected a func.func",
    "End of file reached before closing string literal.": (
        r'this string has no closing " on its line, or an escape other than \", \\, \n, \t and two hex digits'
    ),
}
"""For those of xDSL's messages that name no cause."""


def make_context() -> Context:
    def loader(path: str) -> Callable[[], Dialect]:
        module, name = path.split(":")
        return lambda: getattr(import_module(module), name)

    context = Context()
    context.load_dialect(Builtin)
    for name, path in _DIALECTS.items():
        context.register_dialect(name, loader(path))
    return context


def decode(data: bytes, source: str) -> str:
    """Text as editors save it: UTF-8, or UTF-16 with a byte-order mark, and any line ends."""
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        column = error.start - data.rfind(b"\n", 0, error.start)
        raise NGraphError(f"{source}:{line}:{column}: this is not UTF-8 text") from None
    return re.sub(r"\r\n?", "\n", text)


def parse(text: str, source: str, first_line: int = 1) -> ModuleOp:
    """A verified module whose ops know their places in `source`."""
    return parse_with_names(text, source, first_line)[0]


def parse_with_names(text: str, source: str, first_line: int = 1) -> tuple[ModuleOp, dict[SSAValue, str]]:
    """The module, and the name that the text gave each value."""
    try:
        parser = _LocatingParser(text, source, first_line)
        module = parser.parse_module()
    except ParseError as error:
        message = _CLEARER.get(error.msg.strip(), error.msg)
        raise NGraphError(_report(error.span, message, first_line)) from None
    verify(module)
    return module, parser.spelled


class TextPrinter(Printer):
    def print_string_literal(self, string: str) -> None:
        """A name may hold a lone surrogate, as from a file name that is not UTF-8."""
        self.print_bytes_literal(string.encode(errors="backslashreplace"))


def to_text(module: ModuleOp) -> str:
    stream = StringIO()
    TextPrinter(stream).print_op(module)
    return stream.getvalue() + "\n"


def _report(span: Span[str] | Span[bytes], message: str, first_line: int) -> str:
    source, line, column = span.get_location()
    content = span.input.content[span.start - column + 1 : span.input.get_end_of_line(span.start)]
    start = max(column - 80, 0)
    shown = str(content[start : column + 80]).replace("\t", " ")
    return f"{source}:{line + first_line - 1}:{column}: {message}\n  {shown}\n  {' ' * (column - 1 - start)}^"


class _LocatingParser(BoundedParser):
    def __init__(self, text: str, source: str, first_line: int) -> None:
        super().__init__(make_context(), text, source)
        self._source = StringAttr(source)
        self._first_line = first_line
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self.spelled: dict[SSAValue, str] = {}

    def parse_operation(self) -> Operation:
        start, op = self.pos, super().parse_operation()
        if isinstance(op.location, UnknownLoc):
            row = bisect.bisect(self._line_starts, start) - 1
            line, column = row + self._first_line, start - self._line_starts[row] + 1
            op.location = FileLineColLoc(self._source, IntAttr(line), IntAttr(column))
        if isinstance(op, func.FuncOp) and len(op.body.blocks) == 1 and is_entry(op):
            self._keep_argument_names(op)
        return op

    def parse_optional_str_literal(self) -> str | None:
        """xDSL prints text beyond ASCII as escaped bytes, and would read that back as bytes."""
        start = self.pos
        if (text := super().parse_optional_str_literal()) is not None:
            return text
        try:
            return None if (data := self.parse_optional_bytes_literal()) is None else data.decode()
        except UnicodeDecodeError:
            self.raise_error("this string is not UTF-8", start)

    def _get_op_by_name(self, name: str) -> type[Operation]:
        try:
            return super()._get_op_by_name(name)
        except ParseError:
            known = [op.name for dialect in self.ctx.loaded_dialects for op in dialect.operations]
            hint = "".join(f"; did you mean '{match}'?" for match in get_close_matches(name, known, 1, 0.8))
            self.raise_error(
                f"there is no op '{name}'{hint}", self.lexer.input.content.rfind(name, 0, self.pos)
            )

    def _register_ssa_definition(self, name: str, values: Sequence[SSAValue], span: Span[str]) -> None:
        super()._register_ssa_definition(name, values, span)
        self.spelled |= dict.fromkeys(values, name)

    def _keep_argument_names(self, function: func.FuncOp) -> None:
        """xDSL remembers `%x_1` as `x`, but callers pass it by the name that they wrote."""
        attributes = [dict(given.data) for given in function.arg_attrs or ()]
        attributes += [{} for _ in function.args[len(attributes) :]]
        for arg in function.args:
            if arg.name_hint not in (None, self.spelled[arg]):
                attributes[arg.index].setdefault(NAME, StringAttr(self.spelled[arg]))
        if any(attributes):
            function.arg_attrs = ArrayAttr(map(DictionaryAttr, attributes))
