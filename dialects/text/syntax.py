"""The base class of our ops, and an addition to xDSL's assembly formats: operands written without types."""

import re
from abc import ABCMeta
from collections.abc import Sequence

from xdsl.ir import Attribute
from xdsl.irdl import IRDLOperation
from xdsl.irdl.declarative_assembly_format import (
    CustomDirective,
    OperandDirective,
    ParsingState,
    PrintingState,
    TypeDirective,
    irdl_custom_directive,
)
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

from ngraph.support.third_party.xdsl_ops import QuickOp


def syntax(pattern: str) -> str:
    """Return an xDSL assembly format, in which each `%x` of the pattern becomes an operand with no type."""
    return re.sub(r"%(\w+)", r"custom<Defined>($\1, type($\1))", pattern)


@irdl_custom_directive
class Defined(CustomDirective):
    """The format directive for operands whose types are not written, but taken from their definitions."""

    values: OperandDirective
    types: TypeDirective

    def parse(self, parser: Parser, state: ParsingState) -> None:
        # The directive does not return what it parsed, so find the one entry of the state that it filled in.
        before = list(state.operands)
        self.values.parse(parser, state)
        (parsed,) = (new for old, new in zip(before, state.operands, strict=True) if new is not old)
        self.types.set(state, _types_of(parser, parsed or ()))

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        self.values.print(printer, state, op)

    # These three let an optional operand anchor an optional group.

    def is_anchorable(self) -> bool:
        return self.values.is_anchorable()

    def is_present(self, op: IRDLOperation) -> bool:
        return self.values.is_present(op)

    def set_empty(self, state: ParsingState) -> None:
        self.values.set_empty(state)
        self.types.set(state, ())


def _types_of(parser: Parser, operands: Sequence[UnresolvedOperand]) -> list[Attribute]:
    """Return the type that each operand was defined with. A use before the definition is an error."""
    types = []
    for operand in operands:
        defined = parser.ssa_values.get(operand.operand_name, ())
        if operand.index >= len(defined):
            parser.raise_error(f"{operand.span.text} is not defined before this use", operand.span)
        types.append(defined[operand.index].type)
    return types


class Nominal(ABCMeta):
    """A metaclass that makes `isinstance` fast, by skipping the registry of abstract base classes.

    It suits only classes that have no virtual subclasses.
    """

    __instancecheck__ = type.__instancecheck__


class Op(QuickOp, metaclass=Nominal):
    """The base of every op in our dialects."""

    custom_directives = (Defined,)
