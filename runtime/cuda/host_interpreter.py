"""Walking an entry function at the loops level: its arithmetic on lengths, its checks, loops and launches."""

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
from ngraph.support.printing import Printout


class Pointer(NamedTuple):
    """It names its memory rather than giving an address, so that a walk holds for other calls too."""

    memory: int
    offset: int = 0


class Launch(NamedTuple):
    kernel: str
    blocks: int
    threads: int
    arguments: tuple[int | Pointer, ...]


class Follower(Protocol):
    commit: Callable[[], None]

    def launch(self, launch: Launch) -> None: ...

    def read(self, pointer: Pointer, size: int) -> int:
        """An integer of so many bytes, once the launches so far have run."""

    def note(self, measure: int, value: int) -> None: ...

    def reserve(self, arena: int, size: int) -> None: ...

    def transfer(self, asked: Transfer, pointer: Pointer, size: int, rows: int) -> None: ...

    def print(self, asked: Printout, pointer: Pointer, *lengths: int) -> None: ...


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
    def __init__(
        self, functions: Mapping[str, func.FuncOp], memories: Mapping[Operation, Pointer], follower: Follower
    ) -> None:
        """`memories` has the place of each arena, and of each constant in the code."""
        self._functions, self._memories, self._follower = functions, memories, follower
        self._values: dict[SSAValue, Any] = {}

    def block(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        """Returns what it ends with."""
        self._values.update(zip(block.args, arguments, strict=True))
        operands = []
        for op in block.ops:
            operands = [self._values[x] for x in op.operands]
            if op.results:
                self._values[op.results[0]] = self._result(op, operands)
            else:
                self._run(op, operands)
        return operands

    def _result(self, op: Operation, operands: list[Any]) -> Any:
        if function := _ARITHMETIC.get(type(op)):
            return function(*operands)
        match op:
            case arith.ConstantOp():
                return op.value.value.data  # type: ignore[union-attr]
            case loops.CompareOp():
                return getattr(operator, op.predicate.data[-2:])(*operands)
            case loops.ViewOp(source=SSAValue(type=MemRefType() as source)):
                return Pointer(
                    operands[0].memory, operands[0].offset + operands[1] * source.element_type.size
                )
            case memref.LoadOp(res=SSAValue(type=IntegerType(size=size))):
                return self._follower.read(
                    Pointer(operands[0].memory, operands[0].offset + operands[1] * size), size
                )
            case loops.ArenaOp() if op.number.value.data:  # The first was reserved ahead of the call.
                self._follower.reserve(op.number.value.data, operands[0])
        return self._memories[op]

    def _run(self, op: Operation, operands: list[Any]) -> None:
        match op:
            case func.CallOp():
                self._launch(self._functions[op.callee.string_value()], operands)
            case loops.CheckOp() if not operands[0]:
                raise CheckFailed(op.message.data)
            case loops.TransferOp():
                self._follower.transfer(op.transfer, *operands)
            case loops.CommitOp():
                self._follower.commit()
            case loops.PrintOp():
                self._follower.print(op.printout, *operands)
            case memref.StoreOp():
                self._follower.note(operands[2], operands[0])
            case scf.ForOp():
                for step in range(*operands):
                    self.block(op.body.block, [step])
            case scf.IfOp():
                self.block(op.regions[0 if operands[0] else 1].block)
            case scf.WhileOp():
                while self.block(op.before_region.block)[0]:
                    self.block(op.after_region.block)

    def _launch(self, function: func.FuncOp, arguments: Sequence[Any]) -> None:
        """Of a kernel's function, the host works out only the number of blocks."""
        grid = next(op for op in reversed(function.body.ops) if isinstance(op, loops.GridOp))
        given = dict[SSAValue, Any](zip(function.args, arguments, strict=True))

        def value(x: SSAValue) -> Any:
            if x not in given and isinstance(x.owner, Operation):
                given[x] = self._result(x.owner, [value(operand) for operand in x.owner.operands])
            return given[x]

        if (blocks := value(grid.blocks)) > 0:  # CUDA would take an empty grid for one block.
            self._follower.launch(Launch(function.sym_name.data, blocks, grid.block_size, tuple(arguments)))
