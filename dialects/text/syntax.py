"""What our ops add to xDSL's assembly formats: operands that are written without their types."""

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


def syntax(pattern: str) -> str:
    """An assembly format in which `%x` is an operand whose type is taken from its definition."""
    return re.sub(r"%(\w+)", r"custom<Defined>($\1, type($\1))", pattern)


@irdl_custom_directive
class Defined(CustomDirective):
    values: OperandDirective
    types: TypeDirective

    def parse(self, parser: Parser, state: ParsingState) -> None:
        before = list(state.operands)
        self.values.parse(parser, state)
        (parsed,) = (new for old, new in zip(before, state.operands, strict=True) if new is not old)
        self.types.set(state, _types_of(parser, parsed or ()))

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        self.values.print(printer, state, op)


def _types_of(parser: Parser, operands: Sequence[UnresolvedOperand]) -> list[Attribute]:
    for operand in operands:
        if operand.index >= len(parser.ssa_values.get(operand.operand_name, ())):
            parser.raise_error(f"{operand.span.text} is not defined before this use", operand.span)
    return [parser.ssa_values[operand.operand_name][operand.index].type for operand in operands]


class Nominal(ABCMeta):
    """For classes with no virtual subclasses, whose `isinstance` can then skip the slow registry of ABCs."""

    __instancecheck__ = type.__instancecheck__


class Op(IRDLOperation, metaclass=Nominal):
    """The base of every op in our dialects."""

    custom_directives = (Defined,)
