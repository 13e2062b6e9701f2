"""The ops by which generated code uses the runtime: its threads, memory, errors, interrupts and I/O."""

from typing import Self

from xdsl.dialects.builtin import I64, IndexType, IntegerAttr, MemRefType, StringAttr, UnitAttr, i1, i64
from xdsl.irdl import (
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
from ngraph.support.printing import PrintSpec
from ngraph.support.third_party.xdsl_ops import op_definition

_DTYPES = BY_NAME | STORAGE_TYPES


@op_definition
class ParallelOp(Op):
    """A parallel loop, which runs its body once for each task, on any thread of the pool.

    Example: `loops.parallel %task in %count { ... }`
    """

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


@op_definition
class CheckOp(Op):
    """A run-time assertion, which fails the call with a message unless a condition holds.

    Example: `loops.check %ok else "an index is out of range"`

    On a failure, an entry function returns at once. A kernel runs on, and its caller returns after it.
    """

    name = "loops.check"
    condition = operand_def(i1)
    message = prop_def(StringAttr)
    assembly_format = "$condition `else` $message attr-dict"


@op_definition
class CommitOp(Op):
    """The point after which a call can no longer be interrupted.

    Example: `loops.commit`

    Before it, Ctrl-C stops a call between tasks, between a loop's steps, or at a `loops.poll`.
    """

    name = "loops.commit"
    assembly_format = "attr-dict"


@op_definition
class PollOp(Op):
    """A point at which a long kernel returns early if the call has been interrupted or has failed.

    Example: `loops.poll if %due`

    The runtime is asked only when the operand is true.
    """

    name = "loops.poll"
    due = operand_def(i1)
    assembly_format = "`if` $due attr-dict"


@op_definition
class TransferOp(Op):
    """A request that the runtime post one tensor to other ranks, or collect one from them.

    Example: `loops.transfer post last gather [0, 1] channel 3 %x, %bytes, %rows`

    Without `post`, the tensor is collected. `last` marks the last of the tensors that travel together.
    `%rows` is the length of the tensor's first axis. The channel pairs a post with its collect.
    """

    name = "loops.transfer"
    post = opt_prop_def(UnitAttr)
    last = opt_prop_def(UnitAttr)
    route = prop_def(RouteAttr)
    memory = operand_def(MemRefType)
    size = operand_def(IndexType)
    # A gather joins shards along the first axis, so its length tells the runtime the size of each shard.
    rows = operand_def(IndexType)
    assembly_format = syntax("(`post` $post^)? (`last` $last^)? $route %memory `,` $size `,` $rows attr-dict")

    @property
    def transfer(self) -> Transfer:
        """The request that the runtime receives."""
        assert isinstance(self.memory.type, MemRefType)
        # Turn MLIR's name into NumPy's: `f32` into `float32`, and `i8` into `int8`.
        dtype = str(self.memory.type.element_type).replace("f", "float").replace("i", "int")
        return Transfer(self.route.data, bool(self.post), bool(self.last), dtype)


@op_definition
class ClockOp(Op):
    """The device's time in nanoseconds, as an i64.

    Example: `%now = loops.clock`
    """

    name = "loops.clock"
    result = result_def(i64)
    assembly_format = "attr-dict"


@op_definition
class PrintOp(Op):
    """A request that the host print a row-major tensor, given its element type, axes and lengths.

    Example: `loops.print %x as "label" of u8 [N, F] (%n, %f)`
    """

    name = "loops.print"
    memory = operand_def(MemRefType)
    lengths = var_operand_def(IndexType)
    label = prop_def(StringAttr)
    dtype = prop_def(NameAttr)
    axes = prop_def(NamesAttr)
    assembly_format = syntax("%memory `as` $label `of` $dtype $axes ` ` `(` %lengths `)` attr-dict")

    @property
    def printout(self) -> PrintSpec:
        """The request that the runtime receives."""
        return PrintSpec(self.label.data, self.axes.data, _DTYPES[self.dtype.data].name)

    def verify_(self) -> None:
        assert isinstance(self.memory.type, MemRefType)
        dtype = _DTYPES.get(self.dtype.data)
        element = self.memory.type.element_type
        # Only the sizes in bytes must agree, since MLIR's element type need not be the one that is printed.
        if dtype is None or dtype.itemsize != getattr(element, "size", None):
            raise VerifyException(f"memory of {element} does not hold elements of type {self.dtype.data}")
        if len(self.lengths) != len(self.axes.data):
            raise VerifyException("needs one length for each axis that it names")


@op_definition
class ArenaOp(Op):
    """The call's working memory, of a given size and aligned to a cache line.

    Example: `loops.arena %bytes : memref<?xi8>`

    `number 1` and so on ask for further arenas. Each stays valid until its number is next asked for.
    """

    name = "loops.arena"
    size = operand_def(IndexType)
    number = prop_def(IntegerAttr[I64], default_value=IntegerAttr(0, i64))
    result = result_def(MemRefType)
    assembly_format = "$size (`number` $number^)? attr-dict `:` type($result)"
