"""Puts each loop nest in memory order, and joins axes that step through memory as one.

    [C:64, H:56, W:56] x[3584*H + 64*W + C] * b[C]   becomes   [W:3136, C:64] x[64*W + C] * b[C]

Layout level in and out. Axes can be joined only after `outline-kernels` has made the indices flat.
"""

from dataclasses import dataclass
from itertools import pairwise

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import substitute, variable
from ngraph.transforms.kernels.editing import body_ops, replace_axes
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


class OrderLoop(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp | kernels.StageOp, rewriter: PatternRewriter) -> None:
        kernel = op if isinstance(op, kernels.KernelOp) else op.kernel
        if op.vector or (op is kernel and kernel.block):
            return
        if not kernel.tile:  # A tile's sum is in the order of its packed operand.
            _sort(op)
        _join(op)
        rewriter.notify_op_modified(op)


def _sort(loop: kernels.Loop) -> None:
    """By distance in the last write, or if nothing is written then in the read that moves most."""
    lengths = {name: length for name, length in loop.axes.data if length != 1}
    replace_axes(loop, lengths, dict.fromkeys(loop.lengths.keys() - lengths.keys(), 0))
    if isinstance(loop, kernels.StageOp) and loop.serial:  # Its order is part of its meaning.
        return
    accesses = [op for op in body_ops(loop) if isinstance(op, kernels.AccessOp)]
    writes = [op for op in accesses if isinstance(op, kernels.WriteOp)]
    lead = writes[-1] if writes else max(accesses, key=lambda a: sum(map(a.distance, lengths)), default=None)
    if lead is not None:
        loop.set_axes(
            {name: lengths[name] for name in sorted(lengths, key=lambda name: -lead.distance(name))}
        )


def _join(loop: kernels.Loop) -> None:
    for outer, inner in pairwise(loop.lengths):
        lengths = loop.lengths
        joined = {outer: 0, inner: variable(outer) * lengths[inner] + variable(inner)}
        if all(substitute(index, joined) == index for op in body_ops(loop) for index in op.indices()):
            lengths[inner] = lengths.pop(outer) * lengths[inner]
            replace_axes(loop, lengths, {outer: 0})


@dataclass(frozen=True)
class OrderLoops(Pass):
    name = "order-loops"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [OrderLoop()], repeat=False, into_kernels=True)
