"""Makes kernels with several results, where that saves reading a tensor again. Layout level in and out.

    a value that is needed elsewhere too    moves into its first consumer, which also writes it
    kernels that walk one tensor alike      become one, and their reductions one loop

It comes after `fuse-kernels` and `fuse-rows`, since a kernel with several results cannot be inlined.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import NamesAttr
from ngraph.dialects.symbolic.lengths import Length, is_symbol, names, substitute, variable
from ngraph.dialects.symbolic.ranges import Ranges
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.editing import body_ops, reindex
from ngraph.transforms.kernels.fusion.fuse_kernels import AttachEpilogue, InlineElementwise, ShareReads
from ngraph.transforms.kernels.fusion.fuse_rows import ComputePerRow
from ngraph.transforms.kernels.fusion.inlining import Timeline, copy_body, has_room, is_unconditional
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

REACH = 16
"""How many ops a kernel may move past to join another."""


def _in_step(ours: kernels.ReadOp, theirs: kernels.ReadOp) -> dict[str, Length] | None:
    """Their axes in terms of ours, if under that both reads run through one tensor in the same way."""
    if ours.tensor is not theirs.tensor or not (is_unconditional(ours) and is_unconditional(theirs)):
        return None
    values: dict[str, Length] = {}
    for loop, other in zip(ours.scopes(), theirs.scopes(), strict=False):
        a, b = _by_appearance(ours, loop.lengths), _by_appearance(theirs, other.lengths)
        if type(loop) is not type(other) or a is None or b is None or list(a.values()) != list(b.values()):
            return None
        values |= dict.fromkeys(other.lengths, 0) | dict(zip(b, map(variable, a), strict=True))
    return values if tuple(substitute(index, values) for index in theirs.at.data) == ours.at.data else None


def _by_appearance(read: kernels.ReadOp, lengths: Ranges) -> dict[str, Length] | None:
    """A loop's axes, those of length 1 apart, in the order in which a read uses them, if it uses all."""
    used = [name for index in read.at.data for name in sorted(names(index)) if not is_symbol(name)]
    long = {name: length for name, length in lengths.items() if length != 1}
    return {name: long[name] for name in used if name in long} if long.keys() <= set(used) else None


@dataclass
class MergeReaders(RewritePattern):
    """A kernel moves down into the next that reads the same tensor, if nothing needs its results before."""

    constants: Constants
    timeline: Timeline

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if not self._can_merge(op):
            return
        user = self.timeline.first((use.operation for x in op.results for use in x.uses), op)
        reads = [read for read in op.reads() if read.tensor not in self.constants]
        host = op.next_op
        for _ in range(REACH):
            if host is None or host is user:
                return
            if isinstance(host, kernels.KernelOp):
                found = (_in_step(other, read) for other in host.reads() for read in reads)
                if (
                    (values := next(filter(None, found), None))
                    and self._can_merge(host)
                    and has_room(host, op)
                ):
                    self._merge(op, host, {name: values[name] for name in op.lengths}, rewriter)
                    return
            host = host.next_op

    def _can_merge(self, kernel: kernels.KernelOp) -> bool:
        is_plain = not kernel.block and kernel not in self.constants and not Contraction.match(kernel)
        return is_plain and all(stage.results for stage in kernel.stages())

    @staticmethod
    def _merge(
        op: kernels.KernelOp, host: kernels.KernelOp, point: Mapping[str, Length], rewriter: PatternRewriter
    ) -> None:
        results, outs = zip(*(host.add_result(type) for type in op.result_types), strict=True)
        first_write = next(
            inner for inner in [*host.body.ops] if isinstance(inner, kernels.WriteOp) or not inner.next_op
        )
        copy_body(op, list(op.body.ops), point, first_write, dict(zip(op.body.block.args, outs, strict=True)))
        rewriter.replace(op, [], results)


class MergeStages(RewritePattern):
    """Two reductions that read the same elements, and not each other's totals, are one loop."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.StageOp, rewriter: PatternRewriter) -> None:
        if not _only_reduces(op):
            return
        between = set()
        earlier = op.prev_op
        while earlier is not None:
            between.add(earlier)
            is_free = all(x.owner not in between for inner in body_ops(op) for x in inner.operands)
            if not is_free:
                return
            if (
                isinstance(earlier, kernels.StageOp)
                and _only_reduces(earlier)
                and self._merge(earlier, op, rewriter)
            ):
                return
            earlier = earlier.prev_op

    @staticmethod
    def _merge(first: kernels.StageOp, second: kernels.StageOp, rewriter: PatternRewriter) -> bool:
        reads = [[op for op in stage.body.ops if isinstance(op, kernels.ReadOp)] for stage in (first, second)]
        found = (_in_step(ours, theirs) for ours in reads[0] for theirs in reads[1])
        values = next(
            (v for v in found if v and all(v[n] in (0, variable(n)) for n in second.ranges())), None
        )
        if values is None:
            return False
        block = first.body.block
        (*_, last), (*ops, end) = block.ops, second.body.ops
        for op in ops:
            block.insert_op_before(second.body.block.detach_op(op), last)
            reindex(op, {name: values[name] for name in second.lengths})
        last.operands = [*last.operands, *end.operands]
        both = kernels.StageOp.create(
            result_types=[*first.result_types, *second.result_types],
            properties={"axes": first.axes, "kinds": NamesAttr(first.kinds.data + second.kinds.data)},
            regions=[first.detach_region(0)],
        )
        rewriter.replace(first, both, both.results[: len(first.results)])
        rewriter.replace(second, [], both.results[len(first.results) :])
        return True


def _only_reduces(stage: kernels.StageOp) -> bool:
    """Whether it has totals, binds no axes inside, and leaves its kernel's results alone."""
    outputs = stage.kernel.body.block.args
    return (
        bool(stage.results)
        and not stage.vector
        and not any(
            isinstance(op, kernels.Scope) or (isinstance(op, kernels.AccessOp) and op.tensor in outputs)
            for op in kernels.ops_within(stage)
        )
    )


@dataclass(frozen=True)
class FuseResults(Pass):
    name = "fuse-results"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        constants, timeline = Constants(module), Timeline(module)
        keeping = [kind(constants, timeline) for kind in (InlineElementwise, AttachEpilogue, ComputePerRow)]
        rewrite(module, keeping, repeat=False, reverse=True)
        rewrite(module, [MergeReaders(constants, timeline)], repeat=False)
        rewrite(module, [MergeStages()], repeat=False, into_kernels=True)
        rewrite(module, [ShareReads()], repeat=False)
