"""Sharding propagation: choosing the shardings of an op's operands and result.

An op with a placement runs as that says. Any other op follows its operands. No choice here depends on which
rank is being compiled, so all ranks agree on every sharding.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch
from typing import NamedTuple

from xdsl.ir import Operation

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import Length, exact_quotient, product, size_hint
from ngraph.dialects.tensor_axes import Placement
from ngraph.transforms.axes.partition.sharding import Factors, Sharding


class OpShardings(NamedTuple):
    """The shardings in which an op needs its operands, and the one in which it then produces its result."""

    operands: list[Sharding]
    result: Sharding


def placement_of(op: Operation) -> Placement | None:
    attribute = op.attributes.get(axes.PLACEMENT)
    return attribute.data if isinstance(attribute, axes.PlacementAttr) else None


def accepts_partial_sums(op: Operation) -> bool:
    """Tell whether an op should run on partial sums and give a partial sum, which postpones the all-reduce.

    The op must be linear, and must not enlarge the tensor to be reduced. A zero pad does enlarge it, which
    pays only in a scan, where postponing saves an all-reduce in each step.
    """
    if isinstance(op, axes.PadOp):
        return isinstance(op.parent_op(), axes.ScanOp) and op.adds_zeros
    if isinstance(op, axes.ElementwiseOp):
        return op.function == "add" and all(set(x.names) == set(op.type.names) for x in op.input_types)
    return isinstance(op, axes.ReorderOp | axes.RenameOp | axes.SplitOp | axes.MergeOp | axes.SliceOp)


def choose_shardings(op: axes.AxesOp, current: Sequence[Sharding], all_ranks: tuple[int, ...]) -> OpShardings:
    """Choose the shardings with which an op runs, given the `current` ones of its operands.

    In order of preference, it runs on partial sums, on shards, or replicated.
    """
    # A leaf, such as a constant or a weight, is available on every rank with no communication.
    if not op.operands:
        return OpShardings([], Sharding.replicated(all_ranks))

    if accepts_partial_sums(op) and all(sharding.axis is None for sharding in current):
        for sharding in current:
            if sharding.is_partial_sum:
                return OpShardings([sharding] * len(current), sharding)

    placement = placement_of(op)
    if placement is None or not placement.constrains_ranks:  # It may only choose devices.
        candidates = _inherited_shardings(op, current)
        ranks = _ranks_holding_operands(op, current)
    else:
        ranks = placement.ranks or all_ranks
        candidates = _placed_shardings(op, current, placement, ranks)

    for sharding in candidates:
        chosen = _run_sharded(op, sharding)
        if chosen is not None:
            return chosen
    replicated = Sharding.replicated(ranks)
    return OpShardings([replicated] * len(current), replicated)


def _operand_has_axis(op: axes.AxesOp, position: int, axis: str) -> bool:
    """Tell whether an operand has an axis that it shares by name with the op's other tensors.

    An indexed axis of a gather's or a scatter's table is not shared, even if the indices have that name.
    """
    if isinstance(op, axes.IndexedOp) and position == 0 and axis in op.along.data:
        return False
    return axis in op.input_types[position].names


def _inherited_shardings(op: axes.AxesOp, current: Sequence[Sharding]) -> list[Sharding]:
    """Return the shardings of those operands that are already sharded along an axis that the op shares."""
    return [
        sharding
        for position, sharding in enumerate(current)
        if sharding.axis is not None and _operand_has_axis(op, position, sharding.axis)
    ]


def _placed_shardings(
    op: axes.AxesOp, current: Sequence[Sharding], placement: Placement, ranks: tuple[int, ...]
) -> list[Sharding]:
    """Return the shardings that a placed op may run with, best first. There are none if it names no axis."""
    axis = placement.axis
    if axis is None:
        return []
    inherited = [sharding for sharding in _inherited_shardings(op, current) if sharding.ranks == ranks]
    same_name = [sharding for sharding in inherited if sharding.axis == axis]
    # A renamed axis is still the one meant. An imported model may have another axis of the original name.
    renamed = [sharding for sharding in inherited if sharding.original_axis == axis]

    types = [type for position, type in enumerate(op.input_types) if _operand_has_axis(op, position, axis)]
    # A broadcast may add the axis, and then each rank makes only its own shard of the result.
    if not types and isinstance(op, axes.BroadcastOp) and axis in op.type.names:
        types = [op.type]
    requested = []
    if len(ranks) > 1:
        for type in types:
            requested.append(
                Sharding(ranks, axis, _factors(placement, type.lengths[axis]), original_axis=axis)
            )
    return [*same_name, *renamed, *requested, *inherited]


def _factors(placement: Placement, length: Length) -> Factors:
    """Factor an axis's length as a placement asks. If it does not divide so, the whole axis is sharded."""
    outer, inner = placement.outer_and_inner
    sharded = exact_quotient(length, outer * inner)
    return Factors(sharded=length) if sharded is None else Factors(outer, sharded, inner)


def _ranks_holding_operands(op: axes.AxesOp, current: Sequence[Sharding]) -> tuple[int, ...]:
    """Return the ranks that hold every operand or, if none do, those that hold the largest one."""
    common = set.intersection(*(set(sharding.ranks) for sharding in current))
    if common:
        return tuple(common)
    sizes = [size_hint(type.size) for type in op.input_types]
    return current[sizes.index(max(sizes))].ranks


def _run_sharded(op: axes.AxesOp, sharding: Sharding) -> OpShardings | None:
    """Return the shardings with which each rank applies an op to its shard, or None if it cannot."""
    assert sharding.axis is not None
    result = _result_sharding(op, sharding)
    if result is None:
        return None
    replicated = Sharding.replicated(sharding.ranks)
    operands = [
        sharding if _operand_has_axis(op, position, sharding.axis) else replicated
        for position in range(len(op.operands))
    ]
    # The table must count once in the total, and not once for each rank, so it is a partial sum too.
    if result.is_partial and isinstance(op, axes.ScatterAddOp):
        operands[0] = result
    return OpShardings(operands, result)


# The propagation rule of each kind of op.


@singledispatch
def _result_sharding(op: axes.AxesOp, sharding: Sharding) -> Sharding | None:
    """Return the result's sharding if each rank applies an op to its shard, or None if it needs them all."""
    return None


@_result_sharding.register
def _pointwise(
    op: axes.ElementwiseOp
    | axes.BarrierOp
    | axes.BitcastOp
    | axes.QuantizationOp
    | axes.BroadcastOp
    | axes.ReorderOp
    | axes.GatherOp,
    sharding: Sharding,
) -> Sharding | None:
    return sharding


@_result_sharding.register
def _along_one_axis(
    op: axes.SliceOp | axes.PadOp | axes.ConcatOp | axes.CumsumOp | axes.ArgsortOp, sharding: Sharding
) -> Sharding | None:
    return None if op.along.data == sharding.axis else sharding


@_result_sharding.register
def _update_slice(op: axes.UpdateSliceOp, sharding: Sharding) -> Sharding | None:
    return None if sharding.axis in op.along.data else sharding


@_result_sharding.register
def _reduce(op: axes.ReduceOp, sharding: Sharding) -> Sharding | None:
    return Sharding.partial(sharding.ranks, op.kind.data) if sharding.axis in op.over.data else sharding


@_result_sharding.register
def _dot(op: axes.DotOp, sharding: Sharding) -> Sharding | None:
    return Sharding.partial(sharding.ranks, "sum") if sharding.axis in op.over.data else sharding


@_result_sharding.register
def _sliding(op: axes.SlidingOp, sharding: Sharding) -> Sharding | None:
    """Refuse an axis that a window slides along, since ranks do not exchange halos."""
    if any(sharding.axis in (window.along, window.taps.name) for window in op.windows.data):
        return None
    if isinstance(op, axes.ConvOp) and sharding.axis in op.over.data:
        return Sharding.partial(sharding.ranks, "sum")
    return sharding


@_result_sharding.register
def _scatter(op: axes.ScatteringOp, sharding: Sharding) -> Sharding | None:
    """Keep the sharding if the table has the axis. If only the updates have it, only a sum can be split."""
    assert sharding.axis is not None
    if _operand_has_axis(op, 0, sharding.axis):
        return sharding
    return Sharding.partial(sharding.ranks, "sum") if isinstance(op, axes.ScatterAddOp) else None


@_result_sharding.register
def _rename(op: axes.RenameOp, sharding: Sharding) -> Sharding | None:
    assert sharding.axis is not None
    return replace(sharding, axis=op.mapping[sharding.axis])


@_result_sharding.register
def _merge(op: axes.MergeOp, sharding: Sharding) -> Sharding | None:
    """Shard the merged axis, with the other parts joining its outer and inner factors."""
    if sharding.axis not in op.parts.data:
        return sharding
    position = op.parts.data.index(sharding.axis)
    outer = product(op.part_lengths[:position]) * sharding.factors.outer
    inner = sharding.factors.inner * product(op.part_lengths[position + 1 :])
    return replace(sharding, axis=op.axis.data, factors=Factors(outer, sharding.factors.sharded, inner))


@_result_sharding.register
def _split(op: axes.SplitOp, sharding: Sharding) -> Sharding | None:
    """Shard the part that contains the whole of the sharded factor, if one does."""
    if sharding.axis != op.axis.data:
        return sharding
    factors = sharding.factors
    lengths = op.part_lengths
    for position, name in enumerate(op.parts.data):
        outer = exact_quotient(factors.outer, product(lengths[:position]))
        inner = exact_quotient(factors.inner, product(lengths[position + 1 :]))
        if outer is not None and inner is not None and outer * factors.sharded * inner == lengths[position]:
            return replace(sharding, axis=name, factors=Factors(outer, factors.sharded, inner))
    return None
