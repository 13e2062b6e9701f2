"""Inserts and simplifies layout conversions, which are ordinary kernels that copy into another layout."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import BlockArgument, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr
from ngraph.dialects.symbolic.lengths import size_hint, stride, variable
from ngraph.transforms.kernels.analysis.attention import Attention
from ngraph.transforms.kernels.analysis.axes import non_unit_axes
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.equivalence import structural_key
from ngraph.transforms.kernels.builder import copy_of, kernel_of
from ngraph.transforms.kernels.editing import simplify_indices, simplify_kernel
from ngraph.transforms.kernels.fusion.inlining import Producer
from ngraph.transforms.kernels.layout.costs import LayoutCost, VectorChoice
from ngraph.transforms.kernels.layout.layouts import Layout, accessed_spans, dimension_walked_by, is_in_lookup

MAX_RECOMPUTATION = 2
"""How many times over a conversion may compute its producer's elements, as it does if it pads them."""


class Conversions:
    """The conversions that have been inserted, kept so that kernels which need the same one can share it."""

    def __init__(self, constants: Constants) -> None:
        self.constants = constants
        self._by_key: dict[Hashable, kernels.KernelOp] = {}
        self._behind_walk: set[kernels.KernelOp] = set()
        """The conversions known to precede the walk's position, which spares a search of the block."""

    def begin_walk(self) -> None:
        """Forget which conversions lie above the walk, as a new one starts from the module's first op."""
        self._behind_walk.clear()

    def inserted(self) -> set[kernels.KernelOp]:
        return set(self._by_key.values())

    def insert(self, conversion: kernels.KernelOp, rewriter: PatternRewriter) -> SSAValue:
        """Insert a conversion, unless its block has an equal one, and return the converted tensor."""
        reader = rewriter.insertion_point.insert_before
        if isinstance(reader, kernels.KernelOp) and not all(x in self.constants for x in conversion.inputs()):
            conversion.when = reader.when  # It need run only when its reader does.
        rewriter.insert(conversion)
        simplify_indices(conversion)
        simplify_kernel(conversion, rewriter)

        shape = kernels.type_of(conversion.results[0]).shape
        key = (conversion.parent, conversion.when, *conversion.inputs(), shape, structural_key(conversion))
        shared = self._by_key.setdefault(key, conversion)
        if shared is not conversion:
            # An earlier walk may have inserted it for a later kernel, and then it must move up.
            if shared not in self._behind_walk and conversion.is_before_in_block(shared):
                here = InsertPoint.before(conversion)
                here.block.detach_op(shared)
                Rewriter.insert_op(shared, here)
            rewriter.erase(conversion)
        # The copy of a constant is a constant too, and later patterns must see that it is free.
        self.constants.add_if_constant(shared)
        self._behind_walk.add(shared)
        return shared.results[0]

    def try_make_contiguous(self, read: kernels.ReadOp, axis: str, rewriter: PatternRewriter) -> bool:
        """Redirect a read to a transposed copy in which `axis` has stride 1, and tell whether there is one.

        Only the part of the tensor that the read touches is copied.
        """
        dimension = dimension_walked_by(read, axis)
        if dimension is None:
            return False
        source = kernels.type_of(read.tensor)
        layout = Layout.with_last(len(source.shape), [dimension])
        spans = accessed_spans(read)

        copy_type = kernels.TensorType.of(
            {source.names[i]: spans[i].length for i in layout.order}, source.dtype
        )
        source_indices = [variable(name) + span.start for name, span in zip(source.names, spans, strict=True)]
        conversion = kernel_of(copy_type, lambda body: body.read(read.tensor, source_indices))
        read.operands[0] = self.insert(conversion, rewriter)

        shifted = [index - span.start for index, span in zip(read.at.data, spans, strict=True)]
        read.at = IndicesAttr(tuple(layout.indices(shifted)))
        return True


def _write_through_copy(write: kernels.WriteOp, dimension: int, rewriter: PatternRewriter) -> None:
    """Have a kernel write a new tensor with some dimension last, and a second copy that to the result."""
    kernel = write.kernel
    assert isinstance(write.tensor, BlockArgument)
    result = kernel.results[write.tensor.index]
    type = kernels.type_of(result)
    users = list(result.uses)
    copy = rewriter.insert(copy_of(result), InsertPoint.after(kernel))
    for use in users:
        use.operation.operands[use.index] = copy.results[0]
    Layout.with_last(len(type.shape), [dimension]).apply(result)


class _Request(NamedTuple):
    """A read's wish for a transposed copy of its tensor."""

    copy_key: Hashable
    """A key that is equal for the reads that could share one copy."""
    axis: str
    """The iteration axis that should be contiguous."""
    gain: int
    conversion_cost: float


class ConvertTensors(RewritePattern):
    """Convert a non-constant tensor, if the reads that would share the copy gain more than it costs.

    A result is likewise written in another layout and then converted, if its kernel gains enough.

    `vector_choices` has the axis that the solver assumed each kernel to vectorize. A copy makes that axis
    contiguous.
    """

    def __init__(
        self,
        conversions: Conversions,
        costs: Mapping[kernels.KernelOp, LayoutCost],
        vector_choices: Mapping[kernels.KernelOp, VectorChoice],
    ) -> None:
        self._conversions = conversions
        self._requests: dict[kernels.ReadOp, _Request] = {}
        self._converted_writes: dict[kernels.WriteOp, str] = {}
        """The axis that is to be contiguous, for each write that goes through a copy."""
        self._total_gains: Counter[Hashable] = Counter()
        for kernel, cost in costs.items():
            inputs = [tensor for tensor in kernel.inputs() if tensor not in conversions.constants]
            for read in kernel.reads():
                # A tensor of fewer than two dimensions has no transpose.
                if read.tensor not in inputs or len(read.at.data) < 2:
                    continue
                if request := _request_conversion(read, cost, vector_choices[kernel]):
                    self._requests[read] = request
                    self._total_gains[request.copy_key] += request.gain
            for write in kernel.writes():
                request = _request_conversion(write, cost, vector_choices[kernel])
                if request and request.gain > request.conversion_cost:
                    self._converted_writes[write] = request.axis

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        for read in op.reads():
            request = self._requests.get(read)
            if request and self._total_gains[request.copy_key] > request.conversion_cost:
                self._conversions.try_make_contiguous(read, request.axis, rewriter)
        for write in op.writes():
            if write in self._converted_writes:
                dimension = dimension_walked_by(write, self._converted_writes[write])
                assert dimension is not None
                _write_through_copy(write, dimension, rewriter)


def _request_conversion(read: kernels.AccessOp, cost: LayoutCost, choice: VectorChoice) -> _Request | None:
    """Return the copy that a read would gain from, or None if it would gain from none."""
    converted = cost.after_conversion(read, choice)
    if converted is None:
        return None
    gain = cost.access_cost(read, choice, Layout.current(read)) - converted.cost
    if gain <= 0:
        return None
    copy_key = (read.kernel.parent, read.tensor, converted.innermost)
    return _Request(copy_key, converted.axis, round(gain), cost.conversion_cost(read))


@dataclass
class ConvertConstants(RewritePattern):
    """Transpose an untiled kernel's constants to suit its result, which is free since it is hoisted.

    For example, a depthwise convolution's filter becomes channels-last.
    """

    conversions: Conversions

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        constants = self.conversions.constants
        writes = op.writes()
        # A tiled kernel's operands are packed in operands.py, and a constant kernel runs only once.
        if op.tile or op in constants or not op.results or not writes:
            return
        # The kernel is expected to vectorize the axis along which its write is contiguous.
        write_offset = writes[-1].offset
        contiguous_axis = next((name for name in non_unit_axes(op) if stride(write_offset, name) == 1), None)
        attention = Attention.match(op)
        for read in op.reads():
            axis = attention.preferred_axis(read) if attention else contiguous_axis
            if axis and read.tensor in constants and read.stride_hint(axis) > 1 and not is_in_lookup(read):
                self.conversions.try_make_contiguous(read, axis, rewriter)


class FuseIntoConversion(RewritePattern):
    """Inline a conversion's producer, if that is a copy or an elementwise kernel with no other consumer."""

    def __init__(self, conversions: Conversions) -> None:
        self._conversions = conversions.inserted()
        self._constants = conversions.constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if op not in self._conversions:
            return
        for read in op.reads():
            producer = Producer.of_tensor(read.tensor)
            if producer and self._should_inline(producer, op):
                producer.inline([read], rewriter)
                simplify_kernel(op, rewriter)
                producer.erase_if_unused(rewriter)

    def _should_inline(self, producer: Producer, conversion: kernels.KernelOp) -> bool:
        # Reading through a plain copy adds no arithmetic, even if the copy stays for other users.
        if _read_of_copy(producer.kernel):
            return True
        if producer.kernel.stages() or producer.sole_consumer() is not conversion:
            return False
        # A constant is better computed once, ahead of the call.
        if (producer.kernel in self._constants) != (conversion in self._constants):
            return False
        return size_hint(conversion.volume) <= MAX_RECOMPUTATION * size_hint(producer.kernel.volume)


class CancelConversion(RewritePattern):
    """Replace a copy that leaves every element where it was with the copy's source."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        read = _read_of_copy(op)
        copy = Producer.match(op)
        # A result that is returned, carried or joined needs a buffer of its own, so its copy must stay.
        if read is None or copy is None or not kernels.is_only_read(copy.result):
            return
        has_same_shape = kernels.type_of(read.tensor).shape == kernels.type_of(copy.result).shape
        if has_same_shape and read.at == copy.write.at:
            rewriter.replace(op, [], [read.tensor])


def _read_of_copy(kernel: kernels.KernelOp) -> kernels.ReadOp | None:
    """Return the read of a kernel whose body is one read and one write, or None for any other kernel."""
    match list(kernel.body.ops):
        case [kernels.ReadOp() as read, kernels.WriteOp()]:
            return read
    return None
