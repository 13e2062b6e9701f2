"""Makes a row's reduce-then-normalise one kernel, so that the row stays in cache. Layout level in and out.

    m[N] = max x[N, K]                        kernel [N] {
    e[N, K] = exp(x[N, K] - m[N])               m = stage [K] max x[N, K]
    s[N] = sum e[N, K]             becomes      s = stage [K] sum (y[N, K] = exp(x[N, K] - m))
    y[N, K] = e[N, K] / s[N]                    stage [K] y[N, K] = y[N, K] / s
                                              }

It finds most after `fuse-kernels`, which leaves only these steps apart.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import (
    Length,
    is_symbol,
    names,
    product,
    size_hint,
    substitute,
    variable,
)
from ngraph.support.dtypes import HALVES
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.builder import Body
from ngraph.transforms.kernels.fusion.fuse_kernels import Fusing
from ngraph.transforms.kernels.fusion.inlining import Producer, is_unconditional, tidy
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

MAX_ROW = 2**16
"""A longer row leaves the cache anyway, and is better shared between threads."""
MAX_STRIDED_ROW = 256
"""For one along an outer axis, such as a softmax over channels. Batch norm's are better left apart."""
CHEAP = 6
"""A producer of at most this cost is computed again in each stage that needs it."""
CHEAPER_THAN_MEMORY = 32


class _FusingRows(Fusing):
    def pair(self, op: kernels.KernelOp) -> tuple[Producer, kernels.KernelOp] | None:
        pair = super().pair(op)
        if pair is None or op in self.constants or Contraction.match(op) or Contraction.match(pair[1]):
            return None
        return (
            pair if all(is_unconditional(read) for site in pair[0].sites(pair[1]) for read in site) else None
        )


class ComputePerRow(_FusingRows):
    """A value that is the same along a row is computed once, at the start of the row."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if (pair := self.pair(op)) is None:
            return
        producer, consumer = pair
        reads = [read for site in producer.sites(consumer) for read in site]
        if len({read.at for read in reads}) != 1 or any(size_hint(s.volume) > MAX_ROW for s in op.stages()):
            return
        used = {name for index in reads[0].at.data for name in names(index) if not is_symbol(name)}
        axes = list(consumer.axes.data)
        if not used <= consumer.lengths.keys():
            return
        # An elementwise consumer is divided into rows where the reduction's axes end.
        depth = len(axes)
        if op.stages() and not consumer.stages():
            if size_hint(product(axis.length for axis in axes if axis.name not in used)) <= MAX_STRIDED_ROW:
                axes.sort(key=lambda axis: axis.name not in used)
            depth = max((i + 1 for i, axis in enumerate(axes) if axis.name in used), default=0)
        if not producer.is_no_more_work(product(axis.length for axis in axes[:depth])):
            return
        if not producer.can_move(reads, dict(axes[:depth])):
            return
        if depth < len(axes):
            consumer.set_axes(dict(axes))
            _nest(consumer, depth)
        producer.move(reads, rewriter, before=consumer.body.block.first_op)


def _nest(kernel: kernels.KernelOp, depth: int) -> None:
    """Move the axes after the first `depth`, with the whole body, into a stage."""
    block, axes = kernel.body.block, kernel.axes.data
    ops = [block.detach_op(op) for op in list(block.ops)]
    kernel.set_axes(dict(axes[:depth]))
    stage = Body(block).stage(dict(axes[depth:]))
    stage.block.add_ops(ops)
    stage.end()


class ShareBetweenStages(_FusingRows):
    """An elementwise value that several stages read is recomputed if cheap, else parked in the result."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if op.stages() or (pair := self.pair(op)) is None:
            return
        producer, consumer = pair
        sites = producer.sites(consumer)
        if not all(isinstance(reads[0].parent_op(), kernels.StageOp) for reads in sites):
            return
        if not all(producer.is_no_more_work(reads[0].trips()) for reads in sites):
            return
        # A result of 16 bits has no room to park a value in, so more is worth computing twice.
        is_half = all(kernels.dtype_of(result) in HALVES for result in consumer.results)
        if len(sites) == 1 or producer.cost <= (CHEAPER_THAN_MEMORY if is_half else CHEAP):
            for reads in sites:
                producer.inline(reads, rewriter)
        elif places := _places_in_result(consumer, [reads[0] for reads in sites]):
            out, first = consumer.body.block.args[0], sites[0][0]
            end = InsertPoint.before(_stage_of(first).body.block.ops.last or first)
            rewriter.insert(kernels.WriteOp.of(producer.inline(sites[0], rewriter), out, places[0]), end)
            for reads, indices in zip(sites[1:], places[1:], strict=True):
                for read in reads:
                    rewriter.replace(read, kernels.ReadOp.of(out, indices))
        else:
            return
        tidy(consumer, rewriter)
        rewriter.erase(op)


def _stage_of(op: Operation) -> kernels.StageOp:
    stage = op.parent_op()
    assert isinstance(stage, kernels.StageOp)
    return stage


def _long_axes(stage: kernels.StageOp) -> dict[str, Length]:
    return {name: length for name, length in stage.axes.data if length != 1}


def _places_in_result(kernel: kernels.KernelOp, reads: list[kernels.ReadOp]) -> list[list[Length]] | None:
    """Where each read's element can wait: at the element of the result that the last read helps to make.

    That needs one read in each of several like stages, the last of which holds the kernel's only write.
    """
    write, *other_writes = kernel.writes()
    stages = [_stage_of(read) for read in reads]
    last = stages[-1]
    if other_writes or write.parent_op() is not last or len(set(stages)) != len(stages):
        return None
    if kernels.dtype_of(write.tensor) != kernels.dtype_of(reads[0].tensor):
        return None
    places, final = [], _long_axes(last)
    for read, stage in zip(reads, stages, strict=True):
        own = _long_axes(stage)
        if stage.parent_op() is not kernel or list(own.values()) != list(final.values()):
            return None
        here = dict.fromkeys(last.lengths, 0) | dict(zip(final, map(variable, own), strict=True))
        if tuple(substitute(index, here) for index in reads[-1].at.data) != read.at.data:
            return None
        places.append([substitute(index, here) for index in write.at.data])
    return places


@dataclass(frozen=True)
class FuseRows(Pass):
    name = "fuse-rows"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        constants = Constants(module)
        rewrite(module, [ComputePerRow(constants), ShareBetweenStages(constants)], repeat=False, reverse=True)
