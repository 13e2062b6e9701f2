"""Turns a program whose ops are placed into the part that one rank runs. Axes level in and out.

    %y = axes.dot %x, %w over [H] {ng.placement = ...[0, 1] along H}

    %a = axes.rank_scatter %x along H among [0, 1] as 1
    %b = axes.rank_scatter %w along H among [0, 1] as 1
    %c = axes.dot %a, %b over [H]
    %y = axes.all_reduce %c among [0, 1] as 1

Every rank takes whole inputs and gives whole results. A variable that the program updates stays in the
sharding of its new value, so a rank keeps only its own part of it.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp
from xdsl.ir import Block, Operation
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import check_tensor_function, error_at
from ngraph.dialects.functions import functions, updates
from ngraph.dialects.tensor_axes import AxesBuilder, Placement, type_of
from ngraph.support.errors import ArgumentError
from ngraph.transforms.axes.decompose import DecomposeComposite, WidenHalves
from ngraph.transforms.axes.partition.partitioner import Partitioner, placement_of
from ngraph.transforms.axes.partition.sharding import Sharding
from ngraph.transforms.rewriting import AXES, Pass, remove_dead_ops, rewrite


def _argument_placements(function: func.FuncOp) -> dict[int, Placement]:
    marks = (each.data.get(axes.PLACEMENT) for each in function.arg_attrs or ())
    return {i: mark.data for i, mark in enumerate(marks) if isinstance(mark, axes.PlacementAttr)}


def placements(function: func.FuncOp) -> dict[Placement, Operation]:
    """Each, with the first op that has it."""
    found: dict[Placement, Operation] = {}
    for op in function.walk():
        if placement := placement_of(op):
            found.setdefault(placement, op)
    return found | {each: function for each in _argument_placements(function).values() if each not in found}


def _check_ranks(function: func.FuncOp, count: int) -> None:
    found = {each: op for each, op in placements(function).items() if each.places}
    highest = max(found, key=lambda each: max(each.ranks, default=count - 1), default=None)
    if highest is None or (needed := max(highest.ranks, default=count - 1) + 1) == count:
        return
    # Ranks beyond those that share an axis out would stand idle.
    if needed > count or all(each.axis is not None for each in found):
        raise error_at(
            found[highest],
            f"device_id {list(highest.ranks)} takes {needed} ranks, but the job has {count}; "
            f"start it with mpiexec -n {needed}",
        )


def partition(module: ModuleOp, rank: int, count: int) -> list[list[Sharding]]:
    """Gives the sharding of each function's arguments."""
    if not 0 <= rank < count:
        raise ArgumentError(f"there is no rank {rank} among {count}")
    for function in functions(module):
        check_tensor_function(function)
        _check_ranks(function, count)
    # Now a softmax's sums are in sight, and a random number depends on its position in the whole tensor.
    rewrite(module, [WidenHalves(has_tensor_cores=True), DecomposeComposite()])
    CommonSubexpressionElimination().apply(Context(), module)
    remove_dead_ops(module)
    shardings = [_partition(function, rank, count) for function in functions(module)]
    remove_dead_ops(module)
    return shardings


def _partition(function: func.FuncOp, rank: int, count: int) -> list[Sharding]:
    whole, block = function.body.block, Block()
    splitter = Partitioner(AxesBuilder(block.add_op), rank, count)
    feeds = {argument: result for result, argument in enumerate(updates(function)) if argument is not None}
    first = [splitter.everyone] * len(whole.args)
    for position, placement in _argument_placements(function).items():
        # What uses a placed argument follows it, as it would an op that is placed there.
        x = whole.args[position]
        moved = axes.ReorderOp.make([x], type_of(x))
        moved.attributes[axes.PLACEMENT] = axes.PlacementAttr(placement)
        x.replace_uses_with_if(moved.result, lambda use, moved=moved: use.operation is not moved)  # type: ignore[misc]
        assert whole.first_op is not None
        whole.insert_op_before(moved, whole.first_op)
    shardings = splitter.settle(whole, first, feeds)[0] if feeds else first
    for x, sharding in zip(whole.args, shardings, strict=True):
        block.insert_arg(sharding.local(type_of(x), rank), len(block.args)).name_hint = x.name_hint
    ends = [splitter.everyone if position is None else shardings[position] for position in updates(function)]
    block.add_op(func.ReturnOp(*splitter.body(whole, shardings, block.args, ends)[0]))
    function.body.detach_block(whole).drop_all_references()
    function.body.add_block(block)
    function.update_function_type()
    if function.arg_attrs:
        kept = ({k: v for k, v in marks.data.items() if k != axes.PLACEMENT} for marks in function.arg_attrs)
        function.arg_attrs = ArrayAttr(map(DictionaryAttr, kept))
    return shardings


@dataclass(frozen=True)
class Partition(Pass):
    name = "partition"
    level = AXES
    rank: int = 0
    ranks: int = 1

    def run(self, module: ModuleOp) -> None:
        partition(module, self.rank, self.ranks)
