"""Analyses of an entry function after bufferization: its interface, and its buffers' lifetimes and arenas.

An arena is a block of working memory that allocations share. A call has one from its start. Each measure op,
which sets a data-dependent length, reserves another for the tensors whose sizes were unknown until then.
"""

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
    """An allocation's live range: the positions in its function of the first and last ops that use it."""

    alloc: AllocOp
    first: int
    last: int


def lifetimes(function: func.FuncOp) -> list[Lifetime]:
    """Return the live range of every allocation, in order of first use.

    A use inside a loop or a branch keeps the allocation live throughout that loop or branch.
    """
    # Number the ops in the order of their text. An op with regions ends where its last nested op does.
    starts: dict[Operation, int] = {}
    ends: dict[Operation, int] = {}
    for position, op in enumerate(nested_ops(function)):
        starts[op] = position
        ancestor: Operation | None = op
        while ancestor is not None and ancestor is not function:
            ends[ancestor] = position
            ancestor = ancestor.parent_op()

    found = []
    for op in starts:
        if isinstance(op, AllocOp):
            # An allocation that nothing uses is live only at its own position.
            users = _users_in_block(op) or [op]
            first = min(starts[user] for user in users)
            last = max(ends[user] for user in users)
            found.append(Lifetime(op, first, last))
    return sorted(found, key=lambda lifetime: lifetime.first)


def _users_in_block(alloc: AllocOp) -> list[Operation]:
    """Return the ops in an allocation's own block that use it, directly or inside their regions."""
    block = alloc.parent
    assert block is not None
    return [block.find_ancestor_op_in_block(use.operation) or alloc for use in alloc.result.uses]


def arena_owners(function: func.FuncOp) -> dict[AllocOp, MeasureOp | None]:
    """Return the measure op whose arena holds each allocation, or None for the call's own arena.

    The owner is the last measure that the allocation's size depends on.
    """
    measures: dict[str, MeasureOp] = {}
    owners = {}
    for op in nested_ops(function):
        if isinstance(op, MeasureOp):
            measures.pop(op.symbol, None)  # This keeps the dict in order of each symbol's latest measure.
            measures[op.symbol] = op
        elif isinstance(op, AllocOp):
            used = names(type_of(op.result).size)
            owners[op] = next((measures[name] for name in reversed(measures) if name in used), None)
    return owners


def arena_numbers(function: func.FuncOp) -> dict[MeasureOp | None, int]:
    """Return each arena's number, by its owner. The call's own is 0, under None; each measure has another."""
    return {op: number for number, op in enumerate([None, *ops_of(MeasureOp, function)])}


class KeptResult(NamedTuple):
    """The place of a result that stays in an arena after the call: the arena's number, and a byte offset."""

    arena: int
    offset: Length


def _result_arguments(function: func.FuncOp) -> dict[str, TensorType]:
    """Return the type of each argument that receives a result, by the result's name."""
    results = {}
    for arg, attributes in zip(function.args, function.arg_attrs or (), strict=False):
        name = attributes.data.get(RESULT)
        if isinstance(name, StringAttr):
            results[name.data] = type_of(arg)
    return results


def _kept_results(function: func.FuncOp) -> dict[str, KeptResult]:
    """Return the place of each result that stays in an arena, by name. Unplanned ones are left out."""
    keeps = [op for op in function.body.ops if isinstance(op, KeepOp)]
    if not keeps:
        return {}
    numbers = arena_numbers(function)
    owners = arena_owners(function)
    kept = {}
    for keep in keeps:
        alloc = keep.x.owner
        # `offset` is an attribute, which is None until memory is planned. An offset of 0 passes this test.
        if isinstance(alloc, AllocOp) and alloc.offset:
            kept[keep.key.data] = KeptResult(numbers[owners[alloc]], alloc.offset.data)
    return kept


@dataclass(frozen=True)
class Interface:
    """The calling convention of an entry function at the loops level.

    Its parameters are the symbols, then the inputs, the results and the weights. A function with measure ops
    takes one more, in which it records each measure's latest value.
    """

    name: str
    symbols: list[str]
    results: dict[str, TensorType]
    """The results that the caller allocates, by name."""
    weights: dict[str, TensorType]
    arena_bytes: Length | None
    """The size of the call's own arena, or None until memory is planned."""
    measured: list[str]
    """The symbol that each measure op sets, in order."""
    kept: dict[str, KeptResult]
    """The results of data-dependent size, which the caller finds in an arena, by name."""

    @staticmethod
    def of(function: func.FuncOp) -> Interface:
        arena = function.attributes.get(ARENA)
        return Interface(
            name=function.sym_name.data,
            symbols=symbols_in(function),
            results=_result_arguments(function),
            weights={op.key.data: type_of(op.result) for op in ops_of(WeightOp, function)},
            arena_bytes=arena.data if isinstance(arena, LengthAttr) else None,
            measured=[op.symbol for op in ops_of(MeasureOp, function)],
            kept=_kept_results(function),
        )
