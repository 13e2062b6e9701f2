"""Copies in another layout, for the kernels that are better off with one. They are ordinary kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr
from ngraph.dialects.symbolic.lengths import size_hint, stride, variable
from ngraph.transforms.kernels.analysis.attention import Attention
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.equivalence import structure
from ngraph.transforms.kernels.builder import kernel_of
from ngraph.transforms.kernels.editing import reindex
from ngraph.transforms.kernels.fusion.inlining import Producer, tidy
from ngraph.transforms.kernels.layout.assignment import as_it_lies
from ngraph.transforms.kernels.layout.costs import Demand, Vector, moved_by, reach
from ngraph.transforms.kernels.layout.layouts import Layout


@dataclass
class Conversions:
    constants: Constants
    made: dict[Hashable, kernels.KernelOp] = field(default_factory=dict)
    passed: set[kernels.KernelOp] = field(default_factory=set)
    """Those that the present walk is known to have left behind."""

    def insert(self, conversion: kernels.KernelOp, rewriter: PatternRewriter) -> SSAValue:
        """Its result, or that of the same conversion for another kernel in the block."""
        rewriter.insert(conversion)
        reindex(conversion, {})
        tidy(conversion, rewriter)
        key = (
            conversion.parent,
            *conversion.inputs(),
            kernels.type_of(conversion.results[0]).shape,
            structure(conversion),
        )
        if (earlier := self.made.setdefault(key, conversion)) is not conversion:
            # An earlier walk may have made it, for a later kernel.
            if earlier not in self.passed and conversion.is_before_in_block(earlier):
                here = InsertPoint.before(conversion)
                Rewriter.insert_op(here.block.detach_op(earlier), here)
            rewriter.erase(conversion)
        self.constants.consider(earlier)
        self.passed.add(earlier)
        return earlier.results[0]

    def make_innermost(self, read: kernels.ReadOp, axis: str, rewriter: PatternRewriter) -> bool:
        """Read from a copy in which `axis` moves one element at a time, if a reordering gives that."""
        if (moved := moved_by(read, axis)) is None:
            return False
        layout, source = Layout.with_last(len(read.at.data), [moved]), kernels.type_of(read.tensor)
        starts, counts = zip(*reach(read), strict=True)
        part = kernels.TensorType.of(
            {source.names[axis]: counts[axis] for axis in layout.order}, source.dtype
        )
        at = [variable(name) + start for name, start in zip(source.names, starts, strict=True)]
        read.operands[0] = self.insert(kernel_of(part, lambda body: body.read(read.tensor, at)), rewriter)
        read.at = IndicesAttr(
            tuple(layout.indices([i - start for i, start in zip(read.at.data, starts, strict=True)]))
        )
        return True


class ConvertInputs(RewritePattern):
    """Where the reads that would share a copy gain more than it costs."""

    def __init__(
        self,
        conversions: Conversions,
        demands: Mapping[kernels.KernelOp, Demand],
        vectors: Mapping[kernels.KernelOp, Vector],
    ) -> None:
        self._conversions = conversions
        gains: Counter[Hashable] = Counter()
        wanted = {}
        for kernel, demand in demands.items():
            vector, inputs = vectors[kernel], kernel.inputs()
            for read in kernel.reads():
                is_input = (
                    read.tensor in inputs
                    and read.tensor not in conversions.constants
                    and len(read.at.data) > 1
                )
                if is_input and (converted := demand.converted_cost(read, vector)):
                    key = kernel.parent, read.tensor, converted[0]
                    if (gain := demand.cost(read, vector, as_it_lies(read)) - converted[1]) > 0:
                        gains[key] += round(gain)
                        wanted[read] = key, vector.axis_at(read), demand.conversion_cost(read)
        self._axes = {read: axis for read, (key, axis, cost) in wanted.items() if axis and gains[key] > cost}

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        for read in op.reads():
            if read in self._axes:
                self._conversions.make_innermost(read, self._axes[read], rewriter)


@dataclass
class ConvertConstants(RewritePattern):
    """They are free to convert, so they follow the result: a depthwise filter goes channels-last."""

    conversions: Conversions

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        constants, writes = self.conversions.constants, op.writes()
        if op.tile or op in constants or not op.results or not writes:
            return
        fastest = next(
            (name for name, n in op.axes.data if n != 1 and stride(writes[-1].offset, name) == 1), None
        )
        attention = Attention.match(op)
        for read in op.reads():
            fastest = attention.lanes_at(read) if attention else fastest
            looked_up = any(isinstance(scope, kernels.LookupOp) for scope in read.scopes())
            if fastest and read.tensor in constants and read.distance(fastest) > 1 and not looked_up:
                self.conversions.make_innermost(read, fastest, rewriter)


class ComposeConversion(RewritePattern):
    """A conversion reads through a copy before it, and takes in an elementwise kernel that only it needs."""

    def __init__(self, conversions: Conversions) -> None:
        self._made, self._constants = set(conversions.made.values()), conversions.constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        for read in op.reads() if op in self._made else ():
            source = read.tensor.owner
            producer = Producer.match(source) if isinstance(source, kernels.KernelOp) else None
            if producer is None or producer.kernel.stages():
                continue
            is_own = producer.consumer() is op and (producer.kernel in self._constants) == (
                op in self._constants
            )
            if _copied(producer.kernel) or (
                is_own and size_hint(op.volume) <= 2 * size_hint(producer.kernel.volume)
            ):
                producer.inline([read], rewriter)
                tidy(op, rewriter)
                producer.erase_if_unused(rewriter)


class CancelConversion(RewritePattern):
    """A copy that leaves every element where it was is its source."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        read, producer = _copied(op), Producer.match(op)
        if (
            not read
            or not producer
            or read.at != producer.write.at
            or not kernels.is_only_read(producer.result)
        ):
            return
        if kernels.type_of(read.tensor).shape == kernels.type_of(producer.result).shape:
            rewriter.replace(op, [], [read.tensor])


def _copied(kernel: kernels.KernelOp) -> kernels.ReadOp | None:
    """The read of a kernel that only writes what it reads."""
    match list(kernel.body.ops):
        case [kernels.ReadOp() as read, kernels.WriteOp()]:
            return read
    return None
