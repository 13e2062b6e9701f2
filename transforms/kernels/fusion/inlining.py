"""The mechanism of fusion: computing a producer's element at the place where a consumer would read it.

    producer:  kernel [I] { t[I] = exp(x[I]) }
    consumer:  kernel [J] { y[J] = -t[2*J] }       becomes       kernel [J] { y[J] = -exp(x[2*J]) }

Producers are pure, so this is legal at any read. The fusion passes decide where it pays.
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
from ngraph.dialects.symbolic.lengths import Length, is_nonnegative, variable
from ngraph.dialects.symbolic.ranges import Ranges, count_calls
from ngraph.dialects.walking import ops_of
from ngraph.support.third_party.xdsl_ops import clone_op
from ngraph.transforms.kernels.analysis.axes import bound_names
from ngraph.transforms.kernels.analysis.bijections import Bijection
from ngraph.transforms.kernels.analysis.costs import op_cost
from ngraph.transforms.kernels.editing import reindex, simplify_kernel

MAX_KERNEL_OPS = 160
"""The limit on a fused kernel's ops. Beyond it, registers spill and compile time outgrows the kernel."""
MAX_DIVISIONS = 64
"""The limit on the divisions in a fused index. Each reshape that does not cancel can double them."""

ReadGroup = list[kernels.ReadOp]
"""Reads of the same element in the same block, which one inlined copy of the producer can serve."""


@dataclass(frozen=True)
class Producer:
    """A kernel that can be inlined: it writes each element of its one result at exactly one of its points."""

    kernel: kernels.KernelOp
    write: kernels.WriteOp
    """The kernel's only write, which is the last op of its body."""
    bijection: Bijection

    @staticmethod
    def match(kernel: kernels.KernelOp) -> Producer | None:
        """Return a kernel as a producer, or None if it has another form or is already scheduled."""
        # A scheduled kernel is one that has `block` sizes.
        write = kernel.body.block.last_op
        if len(kernel.results) != 1 or kernel.block or kernel.when or not isinstance(write, kernels.WriteOp):
            return None
        # Any other use means that the kernel reads its result back, or writes it in a second place.
        if not write.tensor.has_one_use():
            return None
        bijection = Bijection.match(write, kernel.lengths)
        return Producer(kernel, write, bijection) if bijection else None

    @staticmethod
    def of_tensor(tensor: SSAValue) -> Producer | None:
        """Return the producer of a tensor, or None if it does not come from a kernel that can be inlined."""
        return Producer.match(tensor.owner) if isinstance(tensor.owner, kernels.KernelOp) else None

    @property
    def result(self) -> SSAValue:
        return self.kernel.results[0]

    @property
    def cost(self) -> int:
        """The instructions for one vector of results, if the producer is elementwise."""
        return sum(op_cost(op) for op in self.kernel.body_ops())

    def computing_ops(self) -> list[Operation]:
        """Return the top-level ops of the body, without the final write."""
        return list(self.kernel.body.ops)[:-1]

    def point(self, indices: Sequence[Length]) -> dict[str, Length]:
        """Return the values of the kernel's axes at which it computes the element at `indices`."""
        return self.bijection.invert(indices)

    def readers(self) -> list[kernels.ReadOp]:
        return [use.operation for use in self.result.uses if isinstance(use.operation, kernels.ReadOp)]

    def read_groups(self, consumer: kernels.KernelOp) -> list[ReadGroup]:
        """Return a consumer's reads of the result, grouped, in program order."""
        groups: dict[object, ReadGroup] = {}
        for read in consumer.reads():
            if read.tensor is self.result:
                groups.setdefault((read.parent, read.at), []).append(read)
        return list(groups.values())

    def sole_consumer(self) -> kernels.KernelOp | None:
        """Return the kernel that holds every use of the result, or None if there is none to fuse into."""
        users = (_enclosing_kernel_or_self(use.operation) for use in self.result.uses)
        first = next(users, None)
        if any(user is not first for user in users):
            return None
        return self._as_consumer(first)

    def first_consumer(self, order: ProgramOrder) -> kernels.KernelOp | None:
        """Return the first op to use the result, or None if it is not a kernel to fuse into."""
        users = {_enclosing_kernel_or_self(use.operation) for use in self.result.uses}
        return self._as_consumer(order.first_in_block(users, self.kernel.parent))

    def _as_consumer(self, user: Operation | None) -> kernels.KernelOp | None:
        """Return `user` if it is an unscheduled kernel with room for the producer, in the same block."""
        if not isinstance(user, kernels.KernelOp) or user.block or user.parent is not self.kernel.parent:
            return None
        return user if fits_in_one_kernel(user, self.kernel) else None

    def keeps_indices_small(self, read: kernels.ReadOp) -> bool:
        """Tell whether inlining at a read would keep each index within `MAX_DIVISIONS`, by a rough bound."""
        own_indices = [index for op in self.kernel.body_ops() for index in op.indices()]
        own_divisions = max(map(count_calls, own_indices), default=0)
        substituted_divisions = sum(map(count_calls, self.point(read.at.data).values()))
        return (1 + own_divisions) * (1 + substituted_divisions) <= MAX_DIVISIONS

    def adds_no_work(self, trips: Length) -> bool:
        """Tell whether running the body `trips` times is provably no more than the producer does now."""
        return is_nonnegative(self.kernel.volume - trips)

    def inline(
        self, reads: Sequence[kernels.ReadOp], rewriter: PatternRewriter, before: Operation | None = None
    ) -> SSAValue:
        """Replace some reads of one element with a clone of the body, and return the value that it computes.

        The clone goes ahead of `before`, or by default ahead of the first read.
        """
        point = self.point(reads[0].at.data)
        clones = clone_ops(self.kernel, self.computing_ops(), point, before or reads[0])
        value = clones[self.write.value]
        for read in reads:
            rewriter.replace(read, [], [value])
        return value

    def can_move(self, reads: Sequence[kernels.ReadOp], ranges: Ranges) -> bool:
        """Tell whether `move` is legal for some reads of one element, at a place that runs over `ranges`.

        If the result has other uses, the consumer must be able to write all of it from that place.
        """
        if len(reads) == self.result.uses.get_length():
            return True
        consumer = reads[0].kernel
        reads_in_consumer = [read for read in self.readers() if read.kernel is consumer]
        if len(reads) != len(reads_in_consumer):
            return False
        # The new write goes where the read is, so it covers the result if the read always runs and touches
        # each element once.
        return is_unconditional(reads[0]) and Bijection.match(reads[0], ranges) is not None

    def move(
        self, reads: Sequence[kernels.ReadOp], rewriter: PatternRewriter, before: Operation | None = None
    ) -> None:
        """Inline the producer at a consumer's last remaining reads of it, and erase the producer.

        If the result has other users, the consumer gains it as one more result, so it must come before them.
        """
        consumer = reads[0].kernel
        indices = reads[0].at.data
        block = (before or reads[0]).parent
        assert block is not None
        value = self.inline(reads, rewriter, before)
        if self.result.uses:
            result, out = consumer.add_result(self.result.type)
            # The write comes after every read, so that the result may later be put in an input's buffer.
            rewriter.insert(kernels.WriteOp.of(value, out, indices), end_of(block))
            rewriter.replace(self.kernel, [], [result])
        else:
            rewriter.erase(self.kernel)
        simplify_kernel(consumer, rewriter)

    def erase_if_unused(self, rewriter: PatternRewriter) -> None:
        if not self.result.uses:
            rewriter.erase(self.kernel)


class ProgramOrder:
    """The order of a module's kernels and of the ops around them, as it was when a pass began."""

    def __init__(self, module: ModuleOp) -> None:
        self._positions = {op: position for position, op in enumerate(kernels.host_ops(module))}

    def first_in_block(self, ops: Iterable[Operation], block: Block | None) -> Operation | None:
        """Return the first op of a block that is, or contains, one of some ops, or None if none does."""
        assert block is not None
        ancestors = [block.find_ancestor_op_in_block(op) for op in ops]
        in_block = [op for op in ancestors if op is not None]
        return min(in_block, key=lambda op: self._positions[op], default=None)


def _enclosing_kernel_or_self(op: Operation) -> Operation:
    return op.kernel if isinstance(op, kernels.BodyOp) else op


def fits_in_one_kernel(first: kernels.KernelOp, second: kernels.KernelOp) -> bool:
    return len(first.body_ops()) + len(second.body_ops()) <= MAX_KERNEL_OPS


def is_unconditional(op: kernels.BodyOp) -> bool:
    """Tell whether an op is inside only parallel stages, and no guard, lookup or serial stage."""
    parent = op.parent_op()
    while isinstance(parent, kernels.StageOp) and not parent.serial:
        parent = parent.parent_op()
    return isinstance(parent, kernels.KernelOp)


def end_of(block: Block) -> InsertPoint:
    """Return the insertion point at the end of a block, ahead of its yield if it has one."""
    last = block.last_op
    return InsertPoint.before(last) if isinstance(last, kernels.YieldOp) else InsertPoint.at_end(block)


def clone_ops(
    source: kernels.KernelOp,
    ops: Sequence[Operation],
    point: Mapping[str, Length],
    before: Operation,
    tensors: Mapping[SSAValue, SSAValue] | None = None,
) -> dict[SSAValue, SSAValue]:
    """Clone some ops of `source`'s body into another kernel, and return the clone of each of their values.

    `point` has the values of `source`'s axes, in terms of the axes around `before`. The clones use the
    tensors in `tensors` in place of its keys.
    """
    assert isinstance(before, kernels.BodyOp)
    # The axes that the ops themselves bind are renamed, so that they do not collide with the other kernel's.
    new_names: dict[str, str] = {}
    if inner_names := sorted(bound_names(source) - point.keys()):
        taken = bound_names(before)
        for name in inner_names:
            new_names[name] = fresh_name(name, taken | set(new_names.values()))
    axis_values = dict(point) | {name: variable(new_name) for name, new_name in new_names.items()}

    clones = dict(tensors or {})
    for op in ops:
        clone = clone_op(op, clones)
        for scope in ops_of(kernels.Scope, clone):
            scope.set_axes({new_names[name]: length for name, length in scope.axes.data})
        Rewriter.insert_op(clone, InsertPoint.before(before))
        reindex(clone, axis_values)
    return clones
