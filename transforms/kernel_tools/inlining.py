"""The one mechanism of fusion: computing a producer's element where a consumer would read it.

Producers are pure, so this is legal at any read. Whether it pays is for the fusion passes to say.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.attributes import fresh_name
from ngraph.support.lengths import (
    Length,
    is_nonnegative,
    is_symbol,
    names,
    product,
    stride,
    typical,
    variable,
)
from ngraph.support.ranges import delinearize, linearize
from ngraph.transforms.kernel_tools.costs import op_cost
from ngraph.transforms.kernel_tools.editing import (
    bound_names,
    drop_proven_guards,
    reindex,
    split_divided_axes,
)

MAX_KERNEL_OPS = 160
"""Fusion stops here: beyond it, registers spill and compile time grows faster than the kernel."""


@dataclass(frozen=True)
class Producer:
    """A kernel that writes each element of its one result at exactly one point of its axes."""

    kernel: kernels.KernelOp
    write: kernels.WriteOp
    parts: list[list[str]]
    """For each axis of the result, the kernel's axes that run through it, slowest first."""

    @staticmethod
    def match(kernel: kernels.KernelOp) -> Producer | None:
        write = kernel.body.block.last_op
        if len(kernel.results) != 1 or kernel.block or not isinstance(write, kernels.WriteOp):
            return None
        if not write.tensor.has_one_use():
            return None
        lengths, parts = kernel.lengths, []
        for index, length in zip(write.at.data, kernels.type_of(write.tensor).shape, strict=True):
            axes = [name for name in lengths if name in names(index) and not is_symbol(name)]
            axes.sort(key=lambda name: -typical(stride(index, name) or 0))
            extents = [lengths[name] for name in axes]
            if index != linearize([variable(name) for name in axes], extents) or length != product(extents):
                return None
            parts.append(axes)
        used = [name for axes in parts for name in axes]
        if len(set(used)) != len(used) or any(lengths[name] != 1 for name in lengths if name not in used):
            return None
        return Producer(kernel, write, parts)

    @property
    def result(self) -> SSAValue:
        return self.kernel.results[0]

    def readers(self) -> list[kernels.ReadOp]:
        return [use.operation for use in self.result.uses if isinstance(use.operation, kernels.ReadOp)]

    def sole_consumer(self) -> kernels.KernelOp | None:
        """The kernel that holds every use of the result, if there is one, with room for the producer."""
        users = {
            op.kernel if isinstance(op := use.operation, kernels.ReadOp) else None for use in self.result.uses
        }
        consumer = users.pop() if len(users) == 1 else None
        if consumer is None or consumer.block or consumer.parent is not self.kernel.parent:
            return None
        return consumer if len(consumer.body_ops()) + len(self.kernel.body_ops()) <= MAX_KERNEL_OPS else None

    def sites(self, consumer: kernels.KernelOp) -> list[list[kernels.ReadOp]]:
        """A consumer's reads of the result, in order, in groups that one copy of the producer can serve."""
        groups: dict[object, list[kernels.ReadOp]] = {}
        for read in consumer.reads():
            if read.tensor is self.result:
                groups.setdefault((read.parent, read.at), []).append(read)
        return list(groups.values())

    def is_no_more_work(self, trips: Length) -> bool:
        return is_nonnegative(self.kernel.volume - trips)

    @property
    def cost(self) -> int:
        """Of one element of an elementwise producer, in vector instructions."""
        return sum(map(op_cost, self.kernel.body_ops()))

    def point(self, indices: Sequence[Length]) -> dict[str, Length]:
        """The values of the kernel's axes at which it computes an element."""
        lengths = self.kernel.lengths
        values: dict[str, Length] = dict.fromkeys(lengths, 0)
        for index, axes in zip(indices, self.parts, strict=True):
            values |= zip(axes, delinearize(index, [lengths[name] for name in axes]), strict=True)
        return values

    def inline(
        self, reads: Sequence[kernels.ReadOp], rewriter: PatternRewriter, before: Operation | None = None
    ) -> SSAValue:
        """Replace reads of one element with a copy of the body, placed ahead of the first or of `before`."""
        values = self.point(reads[0].at.data)
        renamed: dict[str, str] = {}
        for name in sorted(bound_names(self.kernel) - values.keys()):
            renamed[name] = fresh_name(name, bound_names(reads[0]) | set(renamed.values()))
            values[name] = variable(renamed[name])
        copies: dict[SSAValue, SSAValue] = {}
        for op in list(self.kernel.body.ops)[:-1]:
            copy = op.clone(copies)
            for scope in copy.walk():
                if isinstance(scope, kernels.Scope):
                    scope.set_axes({renamed[name]: length for name, length in scope.axes.data})
            Rewriter.insert_op(copy, InsertPoint.before(before or reads[0]))
            reindex(copy, values)
        for read in reads:
            rewriter.replace(read, [], [copies[self.write.value]])
        return copies[self.write.value]

    def erase_if_unused(self, rewriter: PatternRewriter) -> None:
        if not self.result.uses:
            rewriter.erase(self.kernel)


def tidy(kernel: kernels.KernelOp, rewriter: PatternRewriter) -> None:
    """Simplify a kernel that has taken in a producer."""
    split_divided_axes(kernel)
    drop_proven_guards(kernel, rewriter)
