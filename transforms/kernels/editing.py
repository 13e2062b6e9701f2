"""Changing a kernel's iteration axes in place, without changing what it computes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeGuard

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.attributes import BoundsAttr, fresh_name
from ngraph.dialects.symbolic.lengths import (
    Length,
    atoms_within,
    exact_quotient,
    is_nonnegative,
    names,
    product,
    stride,
    substitute,
    variable,
)
from ngraph.dialects.symbolic.ranges import Ranges, delinearize, simplify, stays_below
from ngraph.dialects.walking import ops_of


def body_ops(root: Operation) -> list[kernels.BodyOp]:
    """Those within a kernel, or an op of its body with those within that."""
    return ([root] if isinstance(root, kernels.BodyOp) else []) + kernels.ops_within(root)


def bound_names(op: kernels.KernelOp | kernels.BodyOp) -> set[str]:
    """Every axis name in the kernel that holds `op`."""
    kernel = op if isinstance(op, kernels.KernelOp) else op.kernel
    return {name for scope in ops_of(kernels.Scope, kernel) for name, _ in scope.axes.data}


def reindex(root: Operation, values: Mapping[str, Length]) -> None:
    """Substitute for axes in every index under `root`, and simplify."""
    for op in body_ops(root):
        if op.indices():
            op.map_indices(_reindexing(values, op.ranges()))


def _reindexing(values: Mapping[str, Length], ranges: Ranges) -> Callable[[Length], Length]:
    return lambda index: simplify(substitute(index, values), ranges)


def replace_axes(loop: kernels.Scope, lengths: Ranges, values: Mapping[str, Length]) -> None:
    """Give a loop new axes. `values` has the old ones in terms of the new."""
    loop.set_axes(lengths)
    reindex(loop, values)


def flattened(axes: Sequence[str], lengths: Ranges, name: str) -> tuple[Length, dict[str, Length]]:
    """The length of one axis that runs through several, and each of those in terms of it."""
    parts = [lengths[axis] for axis in axes]
    return product(parts), dict(zip(axes, delinearize(variable(name), parts), strict=True))


def split_divided_axes(kernel: kernels.KernelOp) -> None:
    """Where an index divides an axis by a factor of its length, make it two axes and drop the division.

    [F:384] x[F floordiv 32, F mod 32]  becomes  [F:12, F1:32] x[F, F1]
    """
    while found := next(_divided_axes(kernel), None):
        loop, name, outer, inner = found
        fine = fresh_name(name, bound_names(kernel))
        lengths: dict[str, Length] = {}
        for axis, length in loop.axes.data:
            lengths |= {name: outer, fine: inner} if axis == name else {axis: length}
        replace_axes(loop, lengths, {name: variable(name) * inner + variable(fine)})


def _can_split(scope: kernels.Scope) -> TypeGuard[kernels.Loop]:
    return isinstance(scope, kernels.StageOp) or (isinstance(scope, kernels.KernelOp) and not scope.block)


def _divided_axes(kernel: kernels.KernelOp) -> Iterator[tuple[kernels.Loop, str, Length, Length]]:
    for op in body_ops(kernel):
        for atom in (atom for index in op.indices() for atom in atoms_within(index)):
            if atom.function not in ("floordiv", "mod"):
                continue
            value, divisor = atom.args
            for loop in (scope for scope in op.scopes() if _can_split(scope)):
                for name in sorted(names(value) & loop.lengths.keys()):
                    step = stride(value, name)
                    inner = step and exact_quotient(divisor, step)
                    outer = inner and exact_quotient(loop.lengths[name], inner)
                    if inner and outer and all(n != 1 and is_nonnegative(n) for n in (inner, outer)):
                        yield loop, name, outer, inner


def drop_proven_guards(kernel: kernels.KernelOp, rewriter: PatternRewriter) -> None:
    for guard in [op for op in body_ops(kernel) if type(op) is kernels.GuardOp]:
        ranges = guard.ranges()
        guard.bounds = BoundsAttr(
            tuple(bound for bound in guard.bounds.data if not stays_below(*bound, ranges))
        )
        if not guard.bounds.data:
            block = guard.body.block
            guard.result.replace_all_uses_with(kernels.yielded(guard)[0])
            for op in list(block.ops)[:-1]:
                Rewriter.insert_op(block.detach_op(op), InsertPoint.before(guard))
            rewriter.erase(guard)
