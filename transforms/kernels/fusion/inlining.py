"""The one mechanism of fusion: computing a producer's element where a consumer would read it.

Producers are pure, so this is legal at any read. Whether it pays is for the fusion passes to say.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.symbolic.lengths import (
    Length,
    is_nonnegative,
    variable,
)
from ngraph.dialects.symbolic.ranges import Ranges, divisions
from ngraph.dialects.walking import nested_ops, ops_of
from ngraph.transforms.kernels.analysis.costs import op_cost
from ngraph.transforms.kernels.analysis.covering import Cover
from ngraph.transforms.kernels.editing import (
    bound_names,
    drop_proven_guards,
    reindex,
    split_divided_axes,
)

MAX_KERNEL_OPS = 160
"""Fusion stops here: beyond it, registers spill and compile time grows faster than the kernel."""
MAX_DIVISIONS = 64
"""And here: reshapes that do not cancel double the divisions in an index each time that they compose."""


@dataclass(frozen=True)
class Producer:
    """A kernel that writes each element of its one result at exactly one point of its axes."""

    kernel: kernels.KernelOp
    write: kernels.WriteOp
    cover: Cover

    @staticmethod
    def match(kernel: kernels.KernelOp) -> Producer | None:
        write = kernel.body.block.last_op
        if len(kernel.results) != 1 or kernel.block or not isinstance(write, kernels.WriteOp):
            return None
        cover = Cover.match(write, kernel.lengths) if write.tensor.has_one_use() else None
        return Producer(kernel, write, cover) if cover else None

    @property
    def result(self) -> SSAValue:
        return self.kernel.results[0]

    def readers(self) -> list[kernels.ReadOp]:
        return [use.operation for use in self.result.uses if isinstance(use.operation, kernels.ReadOp)]

    def consumer(self, first_of: Timeline | None = None) -> kernels.KernelOp | None:
        """The kernel that holds every use of the result, or else the first, if it has room for this one."""
        users = (_holder(use.operation) for use in self.result.uses)
        consumer = first_of.first(set(users), self.kernel) if first_of else next(users, None)
        if (
            not isinstance(consumer, kernels.KernelOp)
            or consumer.block
            or consumer.parent is not self.kernel.parent
            or any(user is not consumer for user in users)  # None is left if the first was asked for.
        ):
            return None
        return consumer if has_room(consumer, self.kernel) else None

    def sites(self, consumer: kernels.KernelOp) -> list[list[kernels.ReadOp]]:
        """A consumer's reads of the result, in order, in groups that one copy of the producer can serve."""
        groups: dict[object, list[kernels.ReadOp]] = {}
        for read in consumer.reads():
            if read.tensor is self.result:
                groups.setdefault((read.parent, read.at), []).append(read)
        return list(groups.values())

    def stays_small_at(self, read: kernels.ReadOp) -> bool:
        own = max((divisions(index) for op in self.kernel.body_ops() for index in op.indices()), default=0)
        return (1 + own) * (1 + sum(map(divisions, self.point(read.at.data).values()))) <= MAX_DIVISIONS

    def is_no_more_work(self, trips: Length) -> bool:
        return is_nonnegative(self.kernel.volume - trips)

    @property
    def cost(self) -> int:
        """Of one element of an elementwise producer, in vector instructions."""
        return sum(map(op_cost, self.kernel.body_ops()))

    def point(self, indices: Sequence[Length]) -> dict[str, Length]:
        """The values of the kernel's axes at which it computes an element."""
        return self.cover.point(indices)

    def inline(
        self, reads: Sequence[kernels.ReadOp], rewriter: PatternRewriter, before: Operation | None = None
    ) -> SSAValue:
        """Replace reads of one element with a copy of the body, placed ahead of the first or of `before`."""
        copies = copy_body(
            self.kernel, list(self.kernel.body.ops)[:-1], self.point(reads[0].at.data), before or reads[0]
        )
        for read in reads:
            rewriter.replace(read, [], [copies[self.write.value]])
        return copies[self.write.value]

    def erase_if_unused(self, rewriter: PatternRewriter) -> None:
        if not self.result.uses:
            rewriter.erase(self.kernel)

    def move(
        self, reads: Sequence[kernels.ReadOp], rewriter: PatternRewriter, before: Operation | None = None
    ) -> None:
        """Inline at the last place in a consumer that reads it. For any other users, the consumer writes it.

        Then that place must cover the result, and the consumer must come before those others.
        """
        consumer, block, indices = reads[0].kernel, (before or reads[0]).parent, reads[0].at.data
        value = self.inline(reads, rewriter, before)
        if self.result.uses:
            assert block is not None
            result, out = consumer.add_result(self.result.type)
            # Last, so that whatever it may come to overwrite has been read.
            rewriter.insert(kernels.WriteOp.of(value, out, indices), end_of(block))
            rewriter.replace(self.kernel, [], [result])
        else:
            rewriter.erase(self.kernel)
        tidy(consumer, rewriter)

    def can_move(self, reads: Sequence[kernels.ReadOp], ranges: Ranges) -> bool:
        """To some reads of one element, in a place that runs once at each point of `ranges`."""
        if len(reads) == self.result.uses.get_length():
            return True
        consumer = reads[0].kernel
        is_alone = len(reads) == sum(read.kernel is consumer for read in self.readers())
        return is_alone and is_unconditional(reads[0]) and Cover.match(reads[0], ranges) is not None


class Timeline:
    """The order of the ops around the kernels, as a pass found them."""

    def __init__(self, module: ModuleOp) -> None:
        self.times = {
            op: time for time, op in enumerate(nested_ops(module)) if not isinstance(op, kernels.BodyOp)
        }

    def first(self, ops: Iterable[Operation], beside: Operation) -> Operation | None:
        """Of the ops in the block of `beside` that are, or hold, some ops."""
        assert beside.parent is not None
        holders = filter(None, (beside.parent.find_ancestor_op_in_block(op) for op in ops))
        return min(holders, key=self.times.__getitem__, default=None)


def _holder(op: Operation) -> Operation:
    return op.kernel if isinstance(op, kernels.BodyOp) else op


def has_room(kernel: kernels.KernelOp, other: kernels.KernelOp) -> bool:
    return len(kernel.body_ops()) + len(other.body_ops()) <= MAX_KERNEL_OPS


def is_unconditional(op: kernels.BodyOp) -> bool:
    """Whether no guard, lookup or serial stage stands between an op and its kernel."""
    parent = op.parent_op()
    while isinstance(parent, kernels.StageOp) and not parent.serial:
        parent = parent.parent_op()
    return isinstance(parent, kernels.KernelOp)


def end_of(block: Block) -> InsertPoint:
    last = block.last_op
    return InsertPoint.before(last) if isinstance(last, kernels.YieldOp) else InsertPoint.at_end(block)


def copy_body(
    kernel: kernels.KernelOp,
    ops: Sequence[Operation],
    point: Mapping[str, Length],
    before: Operation,
    tensors: Mapping[SSAValue, SSAValue] = {},
) -> dict[SSAValue, SSAValue]:
    """Put some ops of a kernel's body in another, at a point of its axes. Returns the copy of each value."""
    assert isinstance(before, kernels.BodyOp)
    values, taken = dict(point), bound_names(before)
    renamed: dict[str, str] = {}
    for name in sorted(bound_names(kernel) - values.keys()):
        renamed[name] = fresh_name(name, taken | set(renamed.values()))
        values[name] = variable(renamed[name])
    copies = dict(tensors)
    for op in ops:
        copy = op.clone(copies) if op.regions else op.clone_without_regions(copies)
        for scope in ops_of(kernels.Scope, copy):
            scope.set_axes({renamed[name]: length for name, length in scope.axes.data})
        Rewriter.insert_op(copy, InsertPoint.before(before))
        reindex(copy, values)
    return copies


def tidy(kernel: kernels.KernelOp, rewriter: PatternRewriter) -> None:
    """Simplify a kernel that has taken in a producer."""
    split_divided_axes(kernel)
    drop_proven_guards(kernel, rewriter)
