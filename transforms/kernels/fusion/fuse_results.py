"""Fuses kernels into ones with several results, where that saves reading a tensor again.

    kernel [N] { s[N] = sum [K] x[N, K] }                  kernel [N] {
    kernel [N] { m[N] = max [K] x[N, K] }     becomes        s[N], m[N] = sum, max [K] x[N, K]
                                                           }

- A producer with several users moves into its first consumer, which also writes it for the others.
- Sibling kernels that walk one tensor in the same way become one kernel, and their reductions one loop.

The input and the output are at the layout level. The pass comes after `fuse-kernels` and `fuse-rows`, since a
kernel with several results cannot be inlined.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import NamesAttr
from ngraph.dialects.symbolic.lengths import Length, substitute, variable
from ngraph.transforms.kernels.analysis.axes import axes_in, non_unit_axes, unit_axes_at_zero
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.editing import body_ops, reindex
from ngraph.transforms.kernels.fusion.inlining import (
    ProgramOrder,
    clone_ops,
    fits_in_one_kernel,
    is_unconditional,
)
from ngraph.transforms.kernels.fusion.patterns import AttachEpilogue, DeduplicateReads, InlineElementwise
from ngraph.transforms.kernels.fusion.row_patterns import ComputePerRow
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

MAX_SIBLING_DISTANCE = 16
"""How many of the following ops are searched for a kernel's sibling."""


def _alignments(
    host_reads: Sequence[kernels.ReadOp], guest_reads: Sequence[kernels.ReadOp]
) -> Iterator[dict[str, Length]]:
    """Yield each renaming of the guest's axes that makes one of its reads equal to one of the host's."""
    for host_read in host_reads:
        for guest_read in guest_reads:
            # A renaming is empty for reads of a scalar, which are not worth a merge.
            if renaming := _align(host_read, guest_read):
                yield renaming


def _align(host: kernels.ReadOp, guest: kernels.ReadOp) -> dict[str, Length] | None:
    """Return the guest's axes in terms of the host's, or None unless both reads walk one tensor alike."""
    if host.tensor is not guest.tensor or not is_unconditional(host) or not is_unconditional(guest):
        return None
    renaming: dict[str, Length] = {}
    for host_loop, guest_loop in zip(host.scopes(), guest.scopes(), strict=False):
        if type(host_loop) is not type(guest_loop):
            return None
        host_axes = _axes_in_order_of_use(host, host_loop)
        guest_axes = _axes_in_order_of_use(guest, guest_loop)
        if host_axes is None or guest_axes is None or list(host_axes.values()) != list(guest_axes.values()):
            return None
        renaming |= unit_axes_at_zero(guest_loop)
        for guest_axis, host_axis in zip(guest_axes, host_axes, strict=True):
            renaming[guest_axis] = variable(host_axis)
    renamed_indices = tuple(substitute(index, renaming) for index in guest.at.data)
    return renaming if renamed_indices == host.at.data else None


def _axes_in_order_of_use(read: kernels.ReadOp, loop: kernels.Scope) -> dict[str, Length] | None:
    """Return a loop's non-unit axes in the order of a read's indices, or None if the read omits one."""
    used = axes_in(read.at.data)
    lengths = non_unit_axes(loop)
    if not lengths.keys() <= set(used):
        return None
    return {name: lengths[name] for name in used if name in lengths}


@dataclass
class MergeSiblingKernels(RewritePattern):
    """Move a kernel into a later one that reads a tensor in the same way, if nothing needs it before then."""

    constants: Constants
    order: ProgramOrder

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if not self._can_merge(op):
            return
        # The op is the guest, which moves, and the later kernel is its host. Only a shared read of a tensor
        # that is not constant counts.
        reads = [read for read in op.reads() if read.tensor not in self.constants]
        for host in self._kernels_before_first_use(op):
            renaming = next(_alignments(host.reads(), reads), None)
            if renaming and self._can_merge(host) and fits_in_one_kernel(host, op):
                point = {name: renaming[name] for name in op.lengths}
                _move_into(op, host, point, rewriter)
                return

    def _can_merge(self, kernel: kernels.KernelOp) -> bool:
        """Tell whether a kernel is elementwise or a plain reduction, runs in the call and has no schedule."""
        if kernel.block or kernel in self.constants or Contraction.match(kernel):
            return False
        # A stage with results is a reduction. One without writes instead, as in a concat or a scatter.
        return all(stage.results for stage in kernel.stages())

    def _kernels_before_first_use(self, kernel: kernels.KernelOp) -> Iterator[kernels.KernelOp]:
        """Yield the kernels that closely follow a kernel, until an op needs one of its results."""
        users = [use.operation for result in kernel.results for use in result.uses]
        first_user = self.order.first_in_block(users, kernel.parent)
        op = kernel.next_op
        for _ in range(MAX_SIBLING_DISTANCE):
            if op is None or op is first_user:
                return
            if isinstance(op, kernels.KernelOp):
                yield op
            op = op.next_op


def _move_into(
    guest: kernels.KernelOp, host: kernels.KernelOp, point: Mapping[str, Length], rewriter: PatternRewriter
) -> None:
    """Make `host` compute `guest`'s results too, and erase `guest`. `point` maps its axes to `host`'s."""
    results = []
    outputs: dict[SSAValue, SSAValue] = {}
    for guest_out in guest.body.block.args:
        result, host_out = host.add_result(guest_out.type)
        outputs[guest_out] = host_out
        results.append(result)
    # The guest's reads go ahead of the host's writes, which may then still be made in place.
    host_ops = list(host.body.ops)
    first_write = next((op for op in host_ops if isinstance(op, kernels.WriteOp)), host_ops[-1])
    clone_ops(guest, list(guest.body.ops), point, first_write, outputs)
    rewriter.replace(guest, [], results)


class MergeSiblingStages(RewritePattern):
    """Merge a reduction into an earlier one over the same elements, if all its operands are ready there."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.StageOp, rewriter: PatternRewriter) -> None:
        if not _is_plain_reduction(op):
            return
        dependencies = {operand.owner for inner in body_ops(op) for operand in inner.operands}
        earlier: Operation | None = op.prev_op
        while earlier is not None and earlier not in dependencies:
            if isinstance(earlier, kernels.StageOp) and _is_plain_reduction(earlier):
                renaming = _align_stages(earlier, op)
                if renaming is not None:
                    _merge_stages(earlier, op, renaming, rewriter)
                    return
            earlier = earlier.prev_op


def _is_plain_reduction(stage: kernels.StageOp) -> bool:
    """Tell whether a stage is an unscheduled reduction with no inner scopes and no access to an output."""
    if not stage.results or stage.vector:
        return False
    outputs = stage.kernel.body.block.args
    for op in kernels.ops_within(stage):
        if isinstance(op, kernels.Scope):
            return False
        if isinstance(op, kernels.AccessOp) and op.tensor in outputs:
            return False
    return True


def _align_stages(first: kernels.StageOp, second: kernels.StageOp) -> dict[str, Length] | None:
    """Return `second`'s axes in terms of `first`'s, or None unless the two read the same elements."""
    first_reads = [op for op in first.body.ops if isinstance(op, kernels.ReadOp)]
    second_reads = [op for op in second.body.ops if isinstance(op, kernels.ReadOp)]
    for renaming in _alignments(first_reads, second_reads):
        # The stages run at the same point of the loops around them, so those axes must keep their meaning.
        if all(renaming[name] in (0, variable(name)) for name in second.ranges()):
            return {name: renaming[name] for name in second.lengths}
    return None


def _merge_stages(
    first: kernels.StageOp, second: kernels.StageOp, renaming: Mapping[str, Length], rewriter: PatternRewriter
) -> None:
    """Replace two reductions with one, in the place of the first, that gives the results of both."""
    *_, first_yield = first.body.ops
    *second_ops, second_yield = second.body.ops
    for op in second_ops:
        op.detach()
        first.body.block.insert_op_before(op, first_yield)
        reindex(op, renaming)
    first_yield.operands = [*first_yield.operands, *second_yield.operands]
    merged = kernels.StageOp.create(
        result_types=[*first.result_types, *second.result_types],
        properties={"axes": first.axes, "kinds": NamesAttr(first.kinds.data + second.kinds.data)},
        regions=[first.detach_region(0)],
    )
    count = len(first.results)
    rewriter.replace(first, merged, merged.results[:count])
    rewriter.replace(second, [], merged.results[count:])


@dataclass(frozen=True)
class FuseResults(Pass):
    """The `fuse-results` pass."""

    name = "fuse-results"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        constants = Constants(module)
        order = ProgramOrder(module)
        # Given `order`, these patterns also fuse a producer with several users, into the first of them.
        into_first_consumer = [
            InlineElementwise(constants, order),
            AttachEpilogue(constants, order),
            ComputePerRow(constants, order),
        ]
        rewrite(module, into_first_consumer, repeat=False, reverse=True)
        rewrite(module, [MergeSiblingKernels(constants, order)], repeat=False)
        rewrite(module, [MergeSiblingStages()], repeat=False, into_kernels=True)
        rewrite(module, [DeduplicateReads()], repeat=False)
