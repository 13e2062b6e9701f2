"""The host interpreter, which runs a GPU program's entry function, at the loops level, in Python.

It evaluates the arithmetic on lengths, the checks and the control flow itself. Whatever involves the GPU,
such as a launch or reading a loop's condition, it hands to a `Handler`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from xdsl.dialects import arith, func, memref, scf
from xdsl.dialects.builtin import IntegerType, MemRefType
from xdsl.ir import Block, Operation, SSAValue

from ngraph.dialects import loops
from ngraph.dialects.ranks import Transfer
from ngraph.support.errors import CheckFailed
from ngraph.support.printing import PrintSpec


class Pointer(NamedTuple):
    """A byte offset in a numbered block of memory. It holds no address, so it stays valid in later calls."""

    memory: int
    offset: int = 0

    def advanced(self, nbytes: int) -> Pointer:
        return Pointer(self.memory, self.offset + nbytes)


class Launch(NamedTuple):
    """One launch of a kernel, on a grid of `blocks` blocks that each have `threads` threads."""

    kernel: str
    blocks: int
    threads: int
    arguments: tuple[int | Pointer, ...]


class Handler(Protocol):
    """The receiver of an entry function's effects."""

    def launch(self, launch: Launch) -> None: ...

    def read_integer(self, pointer: Pointer, size: int) -> int:
        """Return the integer of `size` bytes at a pointer, once the launches so far have run."""

    def record_dimension(self, index: int, value: int) -> None:
        """Record the value of the function's data-dependent dimension that has this index."""

    def reserve_arena(self, arena: int, size: int) -> None:
        """Make a numbered arena hold at least `size` bytes."""

    def commit(self) -> None:
        """Prepare for the first write to a variable, after which the call must not be interrupted."""

    def transfer(self, request: Transfer, pointer: Pointer, size: int, rows: int) -> None:
        """Exchange a tensor of `size` bytes with other ranks."""

    def print(self, printout: PrintSpec, pointer: Pointer, *shape: int) -> None: ...


_ARITHMETIC: dict[type[Operation], Callable[..., Any]] = {
    arith.AddiOp: operator.add,
    arith.SubiOp: operator.sub,
    arith.MuliOp: operator.mul,
    arith.DivUIOp: operator.floordiv,
    arith.FloorDivSIOp: operator.floordiv,
    arith.RemUIOp: operator.mod,
    arith.MinSIOp: min,
    arith.MaxSIOp: max,
    loops.ConvertOp: int,
    arith.SelectOp: lambda condition, a, b: a if condition else b,
}


class HostInterpreter:
    """An interpreter for one call of an entry function. Each value is an integer or a `Pointer`."""

    def __init__(
        self, functions: Mapping[str, func.FuncOp], memories: Mapping[Operation, Pointer], handler: Handler
    ) -> None:
        """`memories` has the pointer that each `loops.arena` and each `loops.data` gives."""
        self._functions = functions
        self._memories = memories
        self._handler = handler
        self._values: dict[SSAValue, Any] = {}

    def run_block(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        """Run a block, and return the operands of its terminator."""
        self._values.update(zip(block.args, arguments, strict=True))
        operands = []
        for op in block.ops:
            operands = [self._values[operand] for operand in op.operands]
            if op.results:
                self._values[op.results[0]] = self._evaluate(op, operands)
            else:
                self._execute(op, operands)
        return operands

    def _evaluate(self, op: Operation, operands: list[Any]) -> Any:
        """Return the value of an op's only result."""
        if function := _ARITHMETIC.get(type(op)):
            return function(*operands)
        match op:
            case arith.ConstantOp():
                return op.value.value.data  # type: ignore[union-attr]
            case loops.CompareOp():
                # A predicate such as "slt" or "eq" ends with the name of Python's operator.
                compare = getattr(operator, op.predicate.data[-2:])
                return compare(*operands)
            case loops.ViewOp(source=SSAValue(type=MemRefType() as source)):
                pointer, index = operands
                return pointer.advanced(index * source.element_type.size)
            case memref.LoadOp(res=SSAValue(type=IntegerType(size=size))):
                pointer, index = operands
                return self._handler.read_integer(pointer.advanced(index * size), size)
            case loops.ArenaOp() if op.number.value.data:  # Arena 0 was reserved ahead of the call.
                self._handler.reserve_arena(op.number.value.data, operands[0])
        # What remains is a `loops.arena` or a `loops.data`.
        return self._memories[op]

    def _execute(self, op: Operation, operands: list[Any]) -> None:
        """Run an op that has no results. Terminators, and checks that pass, do nothing."""
        match op:
            case func.CallOp():
                self._launch(self._functions[op.callee.string_value()], operands)
            case loops.CheckOp() if not operands[0]:
                raise CheckFailed(op.message.data)
            case loops.TransferOp():
                self._handler.transfer(op.transfer, *operands)
            case loops.CommitOp():
                self._handler.commit()
            case loops.PrintOp():
                self._handler.print(op.printout, *operands)
            case memref.StoreOp():  # The host stores nothing but data-dependent dimensions.
                value, _, index = operands
                self._handler.record_dimension(index, value)
            case scf.ForOp():
                for step in range(*operands):
                    self.run_block(op.body.block, [step])
            case scf.IfOp():
                region = op.true_region if operands[0] else op.false_region
                self.run_block(region.block)
            case scf.WhileOp():
                while self.run_block(op.before_region.block)[0]:
                    self.run_block(op.after_region.block)

    def _launch(self, function: func.FuncOp, arguments: Sequence[Any]) -> None:
        """Launch a kernel. The host evaluates only the part of its function that sizes the grid."""
        grid = next(op for op in reversed(function.body.ops) if isinstance(op, loops.GridOp))
        known = dict[SSAValue, Any](zip(function.args, arguments, strict=True))

        def value_of(value: SSAValue) -> Any:
            if value not in known and isinstance(value.owner, Operation):
                operands = [value_of(operand) for operand in value.owner.operands]
                known[value] = self._evaluate(value.owner, operands)
            return known[value]

        blocks = value_of(grid.blocks)
        if blocks > 0:  # CUDA would take an empty grid for one block.
            self._handler.launch(Launch(function.sym_name.data, blocks, grid.block_size, tuple(arguments)))
