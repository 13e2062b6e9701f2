"""What both schedules of flash attention share: the keys that a task sees, and the steps of its softmax."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

from xdsl.dialects import arith
from xdsl.dialects import math as math_ops
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, maximum, minimum, size_hint, stride, substitute
from ngraph.support.targets import CACHE_LINE
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.strip_mining import Span
from ngraph.transforms.kernels.analysis.attention import Attention
from ngraph.transforms.kernels.analysis.contractions import Operand

F32_EXPONENT_MASK = 0x7F800000


class AttentionTask:
    """The base of the state of lowering attention for some queries, at one point of the other axes."""

    def __init__(self, attention: Attention, point: Point) -> None:
        self.attention = attention
        self.point = point
        self.build = point.build
        self.key = attention.softmax.axes.data[0]
        self.depth = attention.scoring.stage.axes.data[0]
        """The axis of the features that a query and a key share."""
        self.value_key = attention.weighted_sum.axes.data[0]
        """The axis that counts the keys in the product with the values."""
        self.feature = attention.feature_loop.axes.data[0]
        # `Attention.match` accepts only constant numbers of features, so these hints are exact.
        self.depth_count = size_hint(self.depth.length)
        self.feature_count = size_hint(self.feature.length)
        self.weight_scale = self._weight_scale()

    def _weight_scale(self) -> SSAValue:
        """Return a power of two that keeps the weights' sum at most 1, so that the totals cannot overflow."""
        build = self.build
        # Clearing the fraction bits of 2n - 1 leaves n rounded up to a power of two.
        bound = build.convert(build.index(2 * self.key.length - 1), f32)
        exponent = build.apply(arith.AndIOp, build.bitcast(bound, i32), F32_EXPONENT_MASK)
        return build.apply(arith.DivfOp, 1, build.bitcast(exponent, f32))

    def visible_keys(self, along: str, rows: Span) -> Span:
        """Return a span that has every key which is visible to any of some rows, which lie along an axis."""
        first: Length = 0
        end = self.key.length
        for slack in self.attention.softmax.visible.data:
            step = stride(slack, self.key.name)
            if step not in (1, -1) or stride(slack, along) is None:
                continue
            # The slack is affine, so it is greatest at the first row or at the last.
            at_key_0 = substitute(slack, {self.key.name: 0})
            ends = (rows.first, rows.first + rows.steps - 1)
            greatest = reduce(maximum, (self.point.at({along: row}).resolve(at_key_0) for row in ends))
            if step == 1:
                first = maximum(first, -greatest)
            else:
                end = minimum(end, greatest + 1)
        first = self.build.let(first)
        return Span(first, self.build.let(maximum(end - first, 0)))

    def finish_scores(self, products: SSAValue, at: Point) -> SSAValue:
        """Pass some dot products through the rest of the softmax's body, and hide the keys that it hides."""
        build = self.build
        stage = self.attention.scoring.stage
        # The rest of the body finds the dot product in `values`, as if its stage had been lowered.
        at.values[stage.results[0]] = products
        (scores,) = at.lower(op for op in self.attention.softmax.body.ops if op is not stage)
        for slack in self.attention.softmax.visible.data:
            is_visible = build.compare("sge", build.index(at.resolve(slack)), 0)
            scores = build.select(is_visible, scores, -math.inf)
        return build.broadcast(scores, at.width)

    def shift(self, largest: SSAValue) -> SSAValue:
        """Return what is subtracted from the scores. While all are -inf, their maximum would give NaN."""
        return self.build.select(self.build.compare("oeq", largest, -math.inf), 0, largest)

    def shifted_exp(self, score: SSAValue, shift: SSAValue) -> SSAValue:
        return self.build.apply(math_ops.ExpOp, self.build.apply(arith.SubfOp, score, shift))

    def weight(self, score: SSAValue, shift: SSAValue) -> SSAValue:
        """Return a score's weight, before it is divided by the sum of them all."""
        return self.build.apply(arith.MulfOp, self.shifted_exp(score, shift), self.weight_scale)

    def positive_if_lenient(self, weight: SSAValue, otherwise: float) -> SSAValue:
        """Replace a weight of NaN or zero with `otherwise`, if the softmax is lenient.

        A lenient softmax gives zeros in place of NaN, as where every score is -inf. A query with a NaN
        weight, or with no weight at all, then gets the sum of its values times zero.
        """
        if not self.attention.softmax.lenient:
            return weight
        return self.build.select(self.build.compare("ogt", weight, 0), weight, otherwise)

    def divisor(self, weight_sum: SSAValue) -> SSAValue:
        """Return what a query's totals are divided by, given the sum of its weights."""
        build = self.build
        if not isinstance(self.key.length, int):  # With no keys the result is zero, and not 0 / 0.
            weight_sum = build.select(build.compare("eq", build.index(self.key.length), 0), 1, weight_sum)
        if self.attention.softmax.safe:  # So it is if every score is -inf, which leaves no weight.
            weight_sum = build.select(build.compare("oeq", weight_sum, 0), 1, weight_sum)
        return self.positive_if_lenient(weight_sum, otherwise=1)

    def lower_epilogue(self, results: SSAValue, at: Point) -> Sequence[SSAValue]:
        """Lower the rest of the kernel's body, for a vector of one query's features."""
        stage = self.attention.weighted_sum
        at.values[stage.results[0]] = results
        return at.lower(op for op in self.attention.feature_loop.body.ops if op is not stage)

    def prefetch_row(self, operand: Operand, along: Axis, row: Mapping[str, Length]) -> None:
        """Prefetch each cache line of one key's or one value's features, if they are contiguous."""
        if operand.step(along.name) != 1:
            return
        line_elements = CACHE_LINE // kernels.dtype_of(operand.read.tensor).itemsize
        for position in range(0, size_hint(along.length), line_elements):
            point = self.point.at({**row, along.name: position})
            self.build.prefetch(point.values[operand.read.tensor], point.resolve(operand.read.offset))
