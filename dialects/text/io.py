"""Parsing a module from text, with errors that point at their line, and printing one as text."""

import bisect
import json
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
    "func": "xdsl.dialects.func:Func",
    "scf": "xdsl.dialects.scf:Scf",
    "arith": "xdsl.dialects.arith:Arith",
    "math": "xdsl.dialects.math:Math",
    "memref": "xdsl.dialects.memref:MemRef",
    "vector": "xdsl.dialects.vector:Vector",
}
"""Where each dialect is defined, as `module:name`."""
_CLEARER_MESSAGES = {
    "in block definition": "expected another op, or the closing }",
    "Could not parse entire input!": "expected a func.func",
    "End of file reached before closing string literal.": (
        r'this string has no closing " on its line, or an escape other than \", \\, \n, \t and two hex digits'
    ),
}
"""Replacements for the messages of xDSL's parser that name no cause."""
_EXCERPT_RADIUS = 80
"""How many characters of its line a parse error shows, on each side of the fault."""


def make_context() -> Context:
    """Return an xDSL context that knows every dialect, and imports each when the text first uses it."""

    def loader(path: str) -> Callable[[], Dialect]:
        module, name = path.split(":")
        return lambda: getattr(import_module(module), name)

    context = Context()
    context.load_dialect(Builtin)
    for name, path in _DIALECTS.items():
        context.register_dialect(name, loader(path))
    return context


def decode(data: bytes, source: str) -> str:
    """Return a file's text, with Unix line ends. It is UTF-8, or UTF-16 as Windows PowerShell writes it."""
    try:
        # This function looks only at byte order marks and null bytes, so it serves for more than JSON.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        line = before.count(b"\n") + 1
        column = len(before) - before.rfind(b"\n")
        place = f"{source}:{line}:{column}"
        raise NGraphError(f"{place}: this is not UTF-8 text; the file must be saved as UTF-8") from None
    return re.sub(r"\r\n?", "\n", text)


def parse(text: str, source: str, first_line: int = 1) -> ModuleOp:
    """Parse and verify a module, and give each op its line and column as its location.

    `source` names the file in messages, and `first_line` is the line of that file at which `text` starts.
    """
    return parse_with_names(text, source, first_line)[0]


def parse_with_names(text: str, source: str, first_line: int = 1) -> tuple[ModuleOp, dict[SSAValue, str]]:
    """Parse a module as `parse` does, and also return the name that the text gave each value."""
    try:
        parser = _LocatingParser(text, source, first_line)
        module = parser.parse_module()
    except ParseError as error:
        message = _CLEARER_MESSAGES.get(error.msg.strip(), error.msg)
        raise NGraphError(_format_error(error.span, message, first_line)) from None
    verify(module)
    return module, parser.value_names


class TextPrinter(Printer):
    """xDSL's printer, made safe for strings that are not valid Unicode."""

    def print_string_literal(self, string: str) -> None:
        """Print a string, escaping any lone surrogate, such as one from a file name that is not UTF-8."""
        self.print_bytes_literal(string.encode(errors="backslashreplace"))


def to_text(module: ModuleOp) -> str:
    stream = StringIO()
    TextPrinter(stream).print_op(module)
    return stream.getvalue() + "\n"


def _format_error(span: Span[str] | Span[bytes], message: str, first_line: int) -> str:
    """Return `file:line:column: message`, followed by the faulty line and a caret under the column."""
    source, line, column = span.get_location()
    line_start = span.start - (column - 1)
    line_text = span.input.content[line_start : span.input.get_end_of_line(span.start)]
    excerpt_start = max(column - _EXCERPT_RADIUS, 0)
    excerpt = str(line_text[excerpt_start : column + _EXCERPT_RADIUS]).replace("\t", " ")
    caret = " " * (column - 1 - excerpt_start) + "^"
    return f"{source}:{line + first_line - 1}:{column}: {message}\n  {excerpt}\n  {caret}"


class _LocatingParser(BoundedParser):
    """A parser that records where each op stands in the text, and what the text calls each value."""

    def __init__(self, text: str, source: str, first_line: int) -> None:
        super().__init__(make_context(), text, source)
        self._source = StringAttr(source)
        self._first_line = first_line
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self.value_names: dict[SSAValue, str] = {}

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        if isinstance(op.location, UnknownLoc):
            op.location = self._location_at(start)
        if isinstance(op, func.FuncOp) and len(op.body.blocks) == 1 and is_entry(op):
            self._keep_argument_names(op)
        return op

    def _location_at(self, position: int) -> FileLineColLoc:
        row = bisect.bisect(self._line_starts, position) - 1
        line = row + self._first_line
        column = position - self._line_starts[row] + 1
        return FileLineColLoc(self._source, IntAttr(line), IntAttr(column))

    def parse_optional_str_literal(self) -> str | None:
        """Parse a string, including one whose non-ASCII characters are written as escaped UTF-8.

        xDSL prints such characters as escapes, but would read them back as a bytes literal.
        """
        start = self.pos
        text = super().parse_optional_str_literal()
        if text is not None:
            return text
        try:
            data = self.parse_optional_bytes_literal()
            return None if data is None else data.decode()
        except UnicodeDecodeError:
            self.raise_error("this string is not UTF-8", start)

    def on_unknown_op(self, name: str) -> None:
        # The base class calls this when no dialect has the op. It has read past the name by then, so the
        # name's position is found by searching backwards.
        known = [op.name for dialect in self.ctx.loaded_dialects for op in dialect.operations]
        similar = get_close_matches(name, known, n=1, cutoff=0.8)
        hint = f"; did you mean '{similar[0]}'?" if similar else ""
        start = self.lexer.input.content.rfind(name, 0, self.pos)
        self.raise_error(f"there is no op '{name}'{hint}", start)

    def on_values(self, name: str, values: Sequence[SSAValue]) -> None:
        """Record the values that the text has just defined as `%name`. The base class calls this."""
        self.value_names |= dict.fromkeys(values, name)

    def _keep_argument_names(self, function: func.FuncOp) -> None:
        """Record in `ng.name` each argument's name that xDSL would shorten.

        xDSL remembers `%x_1` as `x`, but callers pass the argument by the name that they wrote.
        """
        attributes = [dict(given.data) for given in function.arg_attrs or ()]
        attributes += [{} for _ in function.args[len(attributes) :]]
        for arg in function.args:
            written = self.value_names[arg]
            if arg.name_hint not in (None, written):
                attributes[arg.index].setdefault(NAME, StringAttr(written))
        if any(attributes):
            function.arg_attrs = ArrayAttr(map(DictionaryAttr, attributes))
