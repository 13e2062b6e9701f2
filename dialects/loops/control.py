"""Ops that reach the runtime through the call's context."""

from typing import Self

from xdsl.dialects.builtin import I64, IndexType, IntegerAttr, MemRefType, StringAttr, UnitAttr, i1, i64
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import NameAttr, NamesAttr, RouteAttr
from ngraph.dialects.ranks import Transfer
from ngraph.dialects.text.syntax import Op, syntax
from ngraph.support.dtypes import BY_NAME, STORAGE_TYPES
from ngraph.support.printing import Printout

_DTYPES = BY_NAME | STORAGE_TYPES


@irdl_op_definition
class ParallelOp(Op):
    """`loops.parallel %task in %count { ... }` runs its body once for each task, on any thread."""

    name = "loops.parallel"
    count = operand_def(IndexType)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    def verify_(self) -> None:
        if self.body.block.arg_types != (IndexType(),):
            raise VerifyException("its body must take the task's number, an index")

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.body.block.args[0])
        printer.print_string(" in ")
        printer.print_ssa_value(self.count)
        printer.print_string(" ")
        printer.print_region(self.body, print_entry_block_args=False, print_empty_block=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        task = parser.parse_argument(expect_type=False).resolve(IndexType())
        parser.parse_keyword("in")
        count = parser.parse_operand(IndexType())
        return cls.create(operands=[count], regions=[parser.parse_region([task])])


@irdl_op_definition
class CheckOp(Op):
    """`loops.check %ok else "..."` sets the call's status unless the condition holds.

    An entry function returns at once. A kernel runs on, and its caller returns after it.
    """

    name = "loops.check"
    condition = operand_def(i1)
    message = prop_def(StringAttr)
    assembly_format = "$condition `else` $message attr-dict"


@irdl_op_definition
class CommitOp(Op):
    """`loops.commit`: up to here, Ctrl-C stops a call between tasks, between a loop's steps, or at a poll."""

    name = "loops.commit"
    assembly_format = "attr-dict"


@irdl_op_definition
class PollOp(Op):
    """`loops.poll if %due`: a long kernel returns from here if the call is interrupted or has failed."""

    name = "loops.poll"
    due = operand_def(i1)
    assembly_format = "`if` $due attr-dict"


@irdl_op_definition
class TransferOp(Op):
    """`loops.transfer post last gather [0, 1] channel 3 %x, %bytes, %rows` passes one tensor to other ranks.

    Without `post` it is collected. `last` ends those that go together.
    """

    name = "loops.transfer"
    post = opt_prop_def(UnitAttr)
    last = opt_prop_def(UnitAttr)
    route = prop_def(RouteAttr)
    memory = operand_def(MemRefType)
    size = operand_def(IndexType)
    rows = operand_def(IndexType)
    assembly_format = syntax("(`post` $post^)? (`last` $last^)? $route %memory `,` $size `,` $rows attr-dict")

    @property
    def transfer(self) -> Transfer:
        assert isinstance(self.memory.type, MemRefType)
        dtype = str(self.memory.type.element_type).replace("f", "float").replace("i", "int")
        return Transfer(self.route.data, bool(self.post), bool(self.last), dtype)


@irdl_op_definition
class ClockOp(Op):
    """`loops.clock`: the device's time in nanoseconds, as an i64."""

    name = "loops.clock"
    result = result_def(i64)
    assembly_format = "attr-dict"


@irdl_op_definition
class PrintOp(Op):
    """`loops.print %x as "label" of u8 [N, F] (%n, %f)` has the host print a row-major tensor."""

    name = "loops.print"
    memory = operand_def(MemRefType)
    lengths = var_operand_def(IndexType)
    label = prop_def(StringAttr)
    dtype = prop_def(NameAttr)
    axes = prop_def(NamesAttr)
    assembly_format = syntax("%memory `as` $label `of` $dtype $axes ` ` `(` %lengths `)` attr-dict")

    @property
    def printout(self) -> Printout:
        return Printout(self.label.data, self.axes.data, _DTYPES[self.dtype.data].name)

    def verify_(self) -> None:
        assert isinstance(self.memory.type, MemRefType)
        dtype, element = _DTYPES.get(self.dtype.data), self.memory.type.element_type
        if dtype is None or dtype.itemsize != getattr(element, "size", None):
            raise VerifyException(f"memory of {element} does not hold elements of type {self.dtype.data}")
        if len(self.lengths) != len(self.axes.data):
            raise VerifyException("needs one length for each axis that it names")


@irdl_op_definition
class ArenaOp(Op):
    """`loops.arena %bytes : memref<?xi8>`: the call's working memory, aligned to a cache line.

    With `number 1` and so on it is one of several, each of which lasts until it is next asked for.
    """

    name = "loops.arena"
    size = operand_def(IndexType)
    number = prop_def(IntegerAttr[I64], default_value=IntegerAttr(0, i64))
    result = result_def(MemRefType)
    assembly_format = "$size (`number` $number^)? attr-dict `:` type($result)"
