"""Partitions a program whose ops have placements into the part that one rank runs. Axes level in and out.

    %y = axes.dot %x, %w over [H] {ng.placement = #axes<placement [0, 1] along H>}

becomes, on rank 1,

    %a = axes.rank_scatter %x along H among [0, 1] as 1     // this rank's shard of x
    %b = axes.rank_scatter %w along H among [0, 1] as 1
    %c = axes.dot %a, %b over [H]                           // a partial sum
    %y = axes.all_reduce %c among [0, 1] as 1               // replicated

This is SPMD partitioning, except that each rank gets a program of its own, so shards may be uneven. Shardings
propagate forwards from the ops that have a placement. Inputs and results are replicated. A variable that the
program updates keeps the sharding of its new value, so a rank stores only its own shard of it.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp
from xdsl.ir import Block, Operation
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import check_tensor_function, error_at
from ngraph.dialects.functions import functions, updated_arguments
from ngraph.dialects.tensor_axes import AxesBuilder, Placement, type_of
from ngraph.support.errors import ArgumentError
from ngraph.transforms.axes.partition.partitioner import Partitioner
from ngraph.transforms.axes.partition.propagation import placement_of
from ngraph.transforms.axes.partition.sharding import Sharding
from ngraph.transforms.axes.patterns.decomposition import DecomposeComposite, WidenHalves
from ngraph.transforms.rewriting import AXES, Pass, remove_dead_ops, rewrite


def partition(module: ModuleOp, rank: int, rank_count: int) -> list[list[Sharding]]:
    """Rewrite a module into one rank's program, and return the shardings of each function's arguments."""
    if not 0 <= rank < rank_count:
        raise ArgumentError(f"there is no rank {rank} among {rank_count}")
    for function in functions(module):
        check_tensor_function(function)
        _check_rank_count(function, rank_count)
    # Decomposing first exposes the reductions inside a softmax, which may need an all-reduce. It also makes
    # each random number depend on its position in the whole tensor, and not in a shard.
    rewrite(module, [WidenHalves(keeps_contractions=True), DecomposeComposite()])
    CommonSubexpressionElimination().apply(Context(), module)
    remove_dead_ops(module)
    shardings = [_partition_function(function, rank, rank_count) for function in functions(module)]
    remove_dead_ops(module)
    return shardings


def placements(function: func.FuncOp) -> dict[Placement, Operation]:
    """Map each placement in a function to the first op that has it, or to the function for an argument."""
    found: dict[Placement, Operation] = {}
    for op in function.walk():
        placement = placement_of(op)
        if placement is not None:
            found.setdefault(placement, op)
    for placement in _argument_placements(function).values():
        found.setdefault(placement, function)
    return found


def _argument_placements(function: func.FuncOp) -> dict[int, Placement]:
    """Return the placement of each argument that has one, by position."""
    found = {}
    for position, attributes in enumerate(function.arg_attrs or ()):
        attribute = attributes.data.get(axes.PLACEMENT)
        if isinstance(attribute, axes.PlacementAttr):
            found[position] = attribute.data
    return found


def _check_rank_count(function: func.FuncOp, rank_count: int) -> None:
    """Raise an error if the placements name a rank that the job lacks, or leave its last ranks idle."""

    def ranks_needed(placement: Placement) -> int:
        # A placement that lists no ranks stands for all of them.
        return max(placement.ranks) + 1 if placement.ranks else rank_count

    # A placement that only chooses devices says nothing about the number of ranks.
    placed = {placement: op for placement, op in placements(function).items() if placement.constrains_ranks}
    if not placed:
        return
    widest = max(placed, key=ranks_needed)
    needed = ranks_needed(widest)
    # If every placement shards an axis, the ranks beyond them would have no work, which must be a mistake.
    has_idle_ranks = needed < rank_count and all(placement.axis is not None for placement in placed)
    if needed > rank_count or has_idle_ranks:
        raise error_at(
            placed[widest],
            f"device_id {list(widest.ranks)} takes {needed} ranks, but the job has {rank_count}; "
            f"start it with mpiexec -n {needed}",
        )


def _move_argument_placements_to_ops(function: func.FuncOp) -> None:
    """Pass each placed argument through an identity op with its placement, which its users then follow."""
    block = function.body.block
    for position, placement in _argument_placements(function).items():
        argument = block.args[position]
        identity = axes.ReorderOp.make([argument], type_of(argument))
        identity.attributes[axes.PLACEMENT] = axes.PlacementAttr(placement)
        argument.replace_all_uses_with(identity.result)
        identity.operands = [argument]  # The replacement also caught the identity's own operand.
        assert block.first_op is not None
        block.insert_op_before(identity, block.first_op)

    if function.arg_attrs:
        stripped = []
        for attributes in function.arg_attrs:
            kept = {name: value for name, value in attributes.data.items() if name != axes.PLACEMENT}
            stripped.append(DictionaryAttr(kept))
        function.arg_attrs = ArrayAttr(stripped)


def _partition_function(function: func.FuncOp, rank: int, rank_count: int) -> list[Sharding]:
    """Replace a function's body with one rank's, and return the shardings of its arguments."""
    _move_argument_placements_to_ops(function)
    global_block = function.body.block
    local_block = Block()
    partitioner = Partitioner(AxesBuilder(local_block.add_op), rank, rank_count)

    # A variable is carried from call to call, as a loop carries a value from step to step.
    # For each result, `targets` has the position of the argument that it updates, or None.
    targets = updated_arguments(function)
    back_edges = {argument: result for result, argument in enumerate(targets) if argument is not None}
    argument_shardings = [partitioner.replicated] * len(global_block.args)
    if back_edges:
        argument_shardings, _ = partitioner.infer_carried_shardings(
            global_block, argument_shardings, back_edges
        )
    result_shardings = [
        partitioner.replicated if argument is None else argument_shardings[argument] for argument in targets
    ]

    for argument, sharding in zip(global_block.args, argument_shardings, strict=True):
        local_type = sharding.local_type(type_of(argument), rank)
        local_argument = local_block.insert_arg(local_type, len(local_block.args))
        local_argument.name_hint = argument.name_hint
    results = partitioner.partition_body(global_block, argument_shardings, local_block.args, result_shardings)
    local_block.add_op(func.ReturnOp(*results))

    function.body.detach_block(global_block).drop_all_references()
    function.body.add_block(local_block)
    function.update_function_type()
    return argument_shardings


@dataclass(frozen=True)
class Partition(Pass):
    """The `partition` pass. It builds the program of rank `rank`, in a job of `ranks` ranks."""

    name = "partition"
    level = AXES
    rank: int = 0
    ranks: int = 1

    def run(self, module: ModuleOp) -> None:
        partition(module, self.rank, self.ranks)
