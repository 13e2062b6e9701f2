"""Reading an entry function whose kernels are outlined: what it takes, and what it keeps in memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation

from ngraph.dialects.attributes import LengthAttr
from ngraph.dialects.functions import ARENA, RESULT
from ngraph.dialects.kernels.host import AllocOp, KeepOp, MeasureOp, WeightOp, symbols_in
from ngraph.dialects.kernels.types import TensorType, type_of
from ngraph.dialects.symbolic.lengths import Length, names
from ngraph.dialects.walking import nested_ops, ops_of


class Lifetime(NamedTuple):
    """An allocation, with the positions in its function of the first and the last op that use it."""

    alloc: AllocOp
    first: int
    last: int


def lifetimes(function: func.FuncOp) -> list[Lifetime]:
    """In order of first use. A use inside a loop or a branch counts as lasting throughout it."""
    starts: dict[Operation, int] = {}
    ends: dict[Operation, int] = {}
    for position, op in enumerate(nested_ops(function)):
        starts[op] = position
        around: Operation | None = op
        while around is not None and around is not function:
            ends[around], around = position, around.parent_op()
    found = []
    for op in starts:
        if isinstance(op, AllocOp) and op.parent is not None:
            holders = [op.parent.find_ancestor_op_in_block(use.operation) or op for use in op.result.uses]
            users = holders or [op]
            found.append(Lifetime(op, min(starts[user] for user in users), max(ends[user] for user in users)))
    return sorted(found, key=lambda lifetime: lifetime.first)


def arena_owners(function: func.FuncOp) -> dict[AllocOp, MeasureOp | None]:
    """For each allocation, the last op that its size waits for, if it is not known when the call starts."""
    measures: dict[str, MeasureOp] = {}
    owners = {}
    for op in nested_ops(function):
        if isinstance(op, MeasureOp):
            measures.pop(op.symbol, None)
            measures[op.symbol] = op
        elif isinstance(op, AllocOp):
            used = names(type_of(op.result).size)
            owners[op] = next((measures[name] for name in reversed(measures) if name in used), None)
    return owners


def arena_numbers(function: func.FuncOp) -> dict[MeasureOp | None, int]:
    """The call's own arena is the first, and then each measure has one."""
    return {op: number for number, op in enumerate([None, *ops_of(MeasureOp, function)])}


class Kept(NamedTuple):
    """Where a result lies after the call."""

    arena: int
    offset: Length


@dataclass(frozen=True)
class Interface:
    """An entry function's parameters at the loops level: symbols, then inputs, results and weights.

    One that measures takes a last one, in which it notes each measure's latest value.
    """

    name: str
    symbols: list[str]
    results: dict[str, TensorType]
    weights: dict[str, TensorType]
    arena_bytes: Length | None
    """None until the arena is planned."""
    measured: list[str]
    """The symbol of each measure."""
    kept: dict[str, Kept]

    @staticmethod
    def of(function: func.FuncOp) -> Interface:
        results = {
            name.data: type_of(arg)
            for arg, attributes in zip(function.args, function.arg_attrs or (), strict=False)
            if isinstance(name := attributes.data.get(RESULT), StringAttr)
        }
        weights = {op.key.data: type_of(op.result) for op in ops_of(WeightOp, function)}
        arena = function.attributes.get(ARENA)
        arena_bytes = arena.data if isinstance(arena, LengthAttr) else None
        numbers = arena_numbers(function)
        owners = arena_owners(function) if len(numbers) > 1 else {}
        kept = {
            op.key.data: Kept(numbers[owners.get(alloc)], alloc.offset.data)
            for op in function.body.ops
            if isinstance(op, KeepOp) and isinstance(alloc := op.x.owner, AllocOp) and alloc.offset
        }
        measured = [op.symbol for op in numbers if op]
        return Interface(
            function.sym_name.data, symbols_in(function), results, weights, arena_bytes, measured, kept
        )
