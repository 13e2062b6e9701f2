"""Edits of a kernel: replacing, reordering and splitting its axes, and adding and removing guards."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeGuard

from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.attributes import Bound, BoundsAttr, LiteralAttr, fresh_name
from ngraph.dialects.symbolic.lengths import (
    Length,
    atoms_within,
    exact_quotient,
    is_nonnegative,
    names,
    stride,
    substitute,
    variable,
)
from ngraph.dialects.symbolic.ranges import Ranges, count_calls, simplify, stays_below
from ngraph.transforms.kernels.analysis.axes import bound_names
from ngraph.transforms.kernels.builder import BodyBuilder


def body_ops(root: Operation) -> list[kernels.BodyOp]:
    """Return the body ops nested in `root`, after `root` itself if that is one too."""
    nested = kernels.ops_within(root)
    return [root, *nested] if isinstance(root, kernels.BodyOp) else nested


def detach_ops(block: Block) -> list[Operation]:
    """Empty a block, and return its ops in order."""
    return [block.detach_op(op) for op in list(block.ops)]


def reindex(root: Operation, values: Mapping[str, Length]) -> None:
    """Substitute values for axes in every index under `root`, and simplify the indices."""
    for op in body_ops(root):
        if op.indices():
            op.map_indices(_substitution(values, op.ranges()))


def _substitution(values: Mapping[str, Length], ranges: Ranges) -> Callable[[Length], Length]:
    return lambda index: simplify(substitute(index, values), ranges)


def simplify_indices(root: Operation) -> None:
    """Simplify every index under `root`, using the ranges of the axes around it."""
    reindex(root, {})


def replace_axes(loop: kernels.Scope, lengths: Ranges, values: Mapping[str, Length]) -> None:
    """Give a loop new axes. `values` expresses the old axes in terms of the new ones."""
    loop.set_axes(lengths)
    reindex(loop, values)


def reorder_axes(loop: kernels.Scope, order: Iterable[str]) -> None:
    """Put a loop's axes in an order, outermost first. An axis that is left out must be unused."""
    lengths = loop.lengths
    loop.set_axes({name: lengths[name] for name in order})


def merge_axes(loop: kernels.Scope, outer: str, inner: str) -> None:
    """Make two of a loop's axes one, which is called `inner`. Indices that tell them apart divide it."""
    lengths = loop.lengths
    inner_length = lengths[inner]
    lengths[inner] = lengths.pop(outer) * inner_length
    replace_axes(
        loop, lengths, {outer: variable(inner) // inner_length, inner: variable(inner) % inner_length}
    )


def sort_axes_by_stride(loop: kernels.Scope, access: kernels.AccessOp) -> None:
    """Reorder a loop's axes so that it steps through an access in memory order."""
    reorder_axes(loop, sorted(loop.lengths, key=access.stride_hint, reverse=True))


class _AxisSplit(NamedTuple):
    """A way to split one axis of a loop in two."""

    loop: kernels.Loop
    axis: str
    outer_length: Length
    inner_length: Length


def split_divided_axes(kernel: kernels.KernelOp) -> None:
    """Split each axis that an index divides by a factor of its length, which removes the division.

    [F:384] x[F floordiv 32, F mod 32]  becomes  [F:12, F1:32] x[F, F1]
    """
    while split := next(_axis_splits(kernel), None):
        inner_axis = fresh_name(split.axis, bound_names(kernel))
        lengths: dict[str, Length] = {}
        for name, length in split.loop.axes.data:
            if name == split.axis:
                lengths[name] = split.outer_length
                lengths[inner_axis] = split.inner_length
            else:
                lengths[name] = length
        old_position = variable(split.axis) * split.inner_length + variable(inner_axis)
        replace_axes(split.loop, lengths, {split.axis: old_position})


def _axis_splits(kernel: kernels.KernelOp) -> Iterator[_AxisSplit]:
    """Yield the splits that would remove a floordiv or a mod from one of a kernel's indices."""
    for op in body_ops(kernel):
        for index in filter(count_calls, op.indices()):
            for atom in atoms_within(index):
                if atom.function in ("floordiv", "mod"):
                    dividend, divisor = atom.args
                    yield from _splits_for_division(op, dividend, divisor)


def _splits_for_division(op: kernels.BodyOp, dividend: Length, divisor: Length) -> Iterator[_AxisSplit]:
    """Yield the splits, of axes around `op`, in which the inner axis spans exactly one divisor."""
    for loop in op.scopes():
        if not _can_split(loop):
            continue
        for name in sorted(names(dividend) & loop.lengths.keys()):
            step = stride(dividend, name)
            inner_length = exact_quotient(divisor, step) if step else None
            if not inner_length:
                continue
            outer_length = exact_quotient(loop.lengths[name], inner_length)
            if not outer_length:
                continue
            # A part of length 1 would leave the axis as it is, and the same split would be found for ever.
            if all(length != 1 and is_nonnegative(length) for length in (inner_length, outer_length)):
                yield _AxisSplit(loop, name, outer_length, inner_length)


def _can_split(scope: kernels.Scope) -> TypeGuard[kernels.Loop]:
    """Tell whether a scope is a stage, or a kernel whose axes have no block sizes yet."""
    return isinstance(scope, kernels.StageOp) or (isinstance(scope, kernels.KernelOp) and not scope.block)


def drop_proven_guards(kernel: kernels.KernelOp, rewriter: PatternRewriter) -> None:
    """Remove the bounds that provably hold, and inline each guard that has none left."""
    # A guard computes its body where each of its bounds has `0 <= position < length`.
    guards = [op for op in body_ops(kernel) if type(op) is kernels.GuardOp]
    for guard in guards:
        ranges = guard.ranges()
        unproven = tuple(
            bound for bound in guard.bounds.data if not stays_below(bound.position, bound.length, ranges)
        )
        guard.bounds = BoundsAttr(unproven)
        if unproven:
            continue
        guard.result.replace_all_uses_with(kernels.yielded(guard)[0])
        *ops, _yield = guard.body.ops
        for op in ops:
            op.detach()
            Rewriter.insert_op(op, InsertPoint.before(guard))
        rewriter.erase(guard)


def wrap_in_guard(
    ops: Sequence[Operation], value: SSAValue, bounds: Sequence[Bound], otherwise: float
) -> None:
    """Move consecutive ops into a new guard, whose result replaces the `value` that they compute."""
    following = ops[-1].next_op
    assert following is not None
    outside_uses = [use for use in value.uses if not any(op.is_ancestor(use.operation) for op in ops)]

    def move_ops(body: BodyBuilder) -> SSAValue:
        for op in ops:
            op.detach()
            body.block.add_op(op)
        return value

    scratch = BodyBuilder(Block())
    guarded = scratch.guard(bounds, LiteralAttr.of(otherwise, kernels.dtype_of(value)), move_ops)
    Rewriter.inline_block(scratch.block, InsertPoint.before(following))
    for use in outside_uses:
        use.operation.operands[use.index] = guarded


def wrap_in_decode(read: kernels.ReadOp, rewriter: PatternRewriter) -> None:
    """Move a contraction's read into a `kernels.decode`, where its producer's formula can be inlined."""
    decode = kernels.DecodeOp.around(read.result.type)
    rewriter.insert(decode, InsertPoint.before(read))
    read.result.replace_all_uses_with(decode.result)
    assert read.parent is not None
    read.parent.detach_op(read)
    body = BodyBuilder(decode.body.block)
    body.end(body.add(read))


def simplify_kernel(kernel: kernels.KernelOp, rewriter: PatternRewriter) -> None:
    """Remove the divisions and the guards that a change of a kernel's indices has made needless."""
    split_divided_axes(kernel)
    drop_proven_guards(kernel, rewriter)
