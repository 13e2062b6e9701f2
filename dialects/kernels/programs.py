"""Reading an entry function whose kernels are outlined: what it takes, and what it keeps in memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import StringAttr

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
    """In order of first use."""
    positions = {op: position for position, op in enumerate(function.body.ops)}
    found = []
    for op in function.body.ops:
        if isinstance(op, AllocOp):
            uses = [positions[use.operation] for use in op.result.uses] or [positions[op]]
            found.append(Lifetime(op, min(uses), max(uses)))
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
        weights = {op.key.data: type_of(op.result) for op in function.body.ops if isinstance(op, WeightOp)}
        arena = function.attributes.get(ARENA)
        arena_bytes = arena.data if isinstance(arena, LengthAttr) else None
        return Interface(function.sym_name.data, symbols_in(function), results, weights, arena_bytes)
