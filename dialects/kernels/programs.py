"""Reading an entry function whose kernels are outlined: what it takes, and what it keeps in memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation

from ngraph.dialects.attributes import LengthAttr
from ngraph.dialects.functions import ARENA, RESULT
from ngraph.dialects.kernels.host import AllocOp, WeightOp, symbols_in
from ngraph.dialects.kernels.types import TensorType, type_of
from ngraph.support.lengths import Length


class Lifetime(NamedTuple):
    """An allocation, with the positions in its function of the first and the last op that use it."""

    alloc: AllocOp
    first: int
    last: int


def lifetimes(function: func.FuncOp) -> list[Lifetime]:
    """In order of first use. A use inside a loop or a branch counts as lasting throughout it."""
    starts: dict[Operation, int] = {}
    ends: dict[Operation, int] = {}
    for position, op in enumerate(function.body.walk()):
        starts[op] = position
        around: Operation | None = op
        while around is not None and around is not function:
            ends[around], around = position, around.parent_op()
    found = []
    for op in starts:
        if isinstance(op, AllocOp) and op.parent is not None:
            users = [op.parent.find_ancestor_op_in_block(use.operation) or op for use in op.result.uses] or [
                op
            ]
            found.append(Lifetime(op, min(starts[user] for user in users), max(ends[user] for user in users)))
    return sorted(found, key=lambda lifetime: lifetime.first)


@dataclass(frozen=True)
class Interface:
    """An entry function's parameters at the loops level: symbols, then inputs, results and weights."""

    name: str
    symbols: list[str]
    results: dict[str, TensorType]
    weights: dict[str, TensorType]
    arena_bytes: Length | None
    """None until the arena is planned."""

    @staticmethod
    def of(function: func.FuncOp) -> Interface:
        results = {
            name.data: type_of(arg)
            for arg, attributes in zip(function.args, function.arg_attrs or (), strict=False)
            if isinstance(name := attributes.data.get(RESULT), StringAttr)
        }
        weights = {op.key.data: type_of(op.result) for op in function.walk() if isinstance(op, WeightOp)}
        arena = function.attributes.get(ARENA)
        arena_bytes = arena.data if isinstance(arena, LengthAttr) else None
        return Interface(function.sym_name.data, symbols_in(function), results, weights, arena_bytes)
