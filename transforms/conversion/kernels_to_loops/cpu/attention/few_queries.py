"""Flash attention for a few queries, as when a language model generates one token.

    for each query, and each tile of the heads that share their keys (a task):
        for each chunk of keys:
            for each vector of keys: multiply each by each head, with the features in the lanes; then add
                up those lanes, which leaves a key in each lane
            for each head: its maximum so far, and its weights
            totals = totals, scaled down to the new maximum, + weights x values
        totals / the sum of the weights; then the epilogue

The time goes in reading the keys and the values, so each is read once for all the heads of a tile.
"""

import math
from collections.abc import Sequence

from xdsl.dialects import arith, vector
from xdsl.dialects import math as math_ops
from xdsl.dialects.builtin import f32
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, ceildiv, minimum, size_hint
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.cpu.attention.task import AttentionTask
from ngraph.transforms.conversion.kernels_to_loops.cpu.packing import read_operand
from ngraph.transforms.conversion.kernels_to_loops.strip_mining import (
    Span,
    chunk,
    for_each_block,
    for_each_vector,
)
from ngraph.transforms.kernels.analysis.attention import Attention
from ngraph.transforms.kernels.analysis.contractions import Operand
from ngraph.transforms.loops.builder import Carried, LoopBuilder
from ngraph.transforms.loops.values import with_lanes

MAX_HEADS = 4
"""The most heads in a tile."""
CHUNK_KEYS = 64
"""The keys whose scores are held at once. Their values are prefetched meanwhile, and must stay in L1."""
PREFETCH_KEYS = 32
"""How many keys ahead the keys are prefetched."""
_NO_GROUP = Axis("#group", 1)


def lower_few_queries(attention: Attention, origin: Point) -> None:
    kernel = attention.softmax.kernel
    build = origin.build
    group = attention.group or _NO_GROUP
    others = [axis for axis in kernel.axes.data if axis != group]
    heads = max(size_hint(group.length), 1)
    tile_heads = ceildiv(heads, ceildiv(heads, MAX_HEADS))

    def task(spans: list[Span]) -> None:
        *other_spans, head_span = spans
        point = origin.at(
            {axis.name: build.let(span.first) for axis, span in zip(others, other_spans, strict=True)}
        )
        _FewQueriesTask(attention, point, group.name, head_span, tile_heads).lower()

    steps = [axis.length for axis in (*others, group)]
    for_each_block(build, steps, [1] * len(others) + [tile_heads], bool(kernel.parallel), task)


def _sum_lanes(build: LoopBuilder, vectors: Sequence[SSAValue]) -> SSAValue:
    """Return one vector of the sums of some vectors' lanes. There are as many vectors as lanes."""
    lanes = 2 * len(vectors)
    while len(vectors) > 1:
        vectors = [
            build.apply(arith.AddfOp, *(build.shuffle(a, b, range(parity, lanes, 2)) for parity in (0, 1)))
            for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


class _FewQueriesTask(AttentionTask):
    """The state of lowering attention for one query of a few heads. Each scratch array has a row for each."""

    def __init__(self, attention: Attention, point: Point, group: str, heads: Span, height: int) -> None:
        super().__init__(attention, point)
        build = self.build
        self.group = group
        self.heads = heads
        self.height = height
        """The rows of a tile. Those past the last head repeat it."""
        self.lanes = attention.softmax.kernel.width // 2
        self.vector_type = with_lanes(f32, self.lanes)
        self.zero = build.constant(0, self.vector_type)
        self.depth_vectors = ceildiv(self.depth_count, self.lanes)
        self.feature_vectors = ceildiv(self.feature_count, self.lanes)

        self.queries = self._scratch(self.depth_vectors)
        self.products = self._scratch(self.lanes)
        """A vector for each of one vector's keys, whose lanes add up to its dot product."""
        self.scores = build.scratch(f32, height * CHUNK_KEYS)
        """The current chunk's scores, and later its weights."""
        self.totals = self._scratch(self.feature_vectors)
        self.maxima = self._scratch(1)
        self.rescales = self._scratch(1)
        """The factor that brings the earlier chunks' sums down to the new maximum."""
        self.weight_sums = self._scratch(1)
        """Lanes that add up to the sum of the weights."""

    def _scratch(self, vectors: int) -> SSAValue:
        return self.build.scratch(f32, self.height * vectors * self.lanes)

    def _load(self, memory: SSAValue, number: Length) -> SSAValue:
        return self.build.load(memory, number * self.lanes, self.vector_type)

    def _store(self, value: SSAValue, memory: SSAValue, number: Length) -> None:
        self.build.store(self.build.broadcast(value, self.lanes), memory, number * self.lanes)

    def _at_head(self, row: Length) -> Point:
        return self.point.at(
            {self.group: self.build.let(self.heads.first + minimum(row, self.heads.steps - 1))}
        )

    def _read_features(self, operand: Operand, point: Point, along: Axis, number: int) -> SSAValue:
        """Read one vector of an operand's features, with zeros past the last."""
        build = self.build
        remaining = size_hint(along.length) - number * self.lanes
        mask = build.lane_mask(build.index(remaining), self.lanes) if remaining < self.lanes else None
        at = point.along(along.name, number * self.lanes + build.lane(self.lanes), self.lanes, mask)
        features = build.broadcast(read_operand(operand, at), self.lanes)
        return build.select(mask, features, 0) if mask else features

    def lower(self) -> None:
        build = self.build
        build.for_each(0, self.height, self._start_row)
        keys = self.visible_keys(self.group, self.heads)

        def add_chunk(number: Length) -> None:
            first, count = chunk(build, number, CHUNK_KEYS, keys.steps)
            span = Span(build.let(keys.first + first), count)
            build.for_each(0, ceildiv(count, self.lanes), lambda vector: self._score(span, vector))
            build.for_each(0, self.height, lambda row: self._weigh(row, ceildiv(count, self.lanes)))
            self._add_values(span)

        build.for_each(0, ceildiv(keys.steps, CHUNK_KEYS), add_chunk)
        build.for_each(0, self.heads.steps, self._finish_row)

    def _start_row(self, row: Length) -> None:
        build = self.build
        for number in range(self.depth_vectors):
            features = self._read_features(
                self.attention.scoring.right, self._at_head(row), self.depth, number
            )
            self._store(features, self.queries, row * self.depth_vectors + number)
        build.for_each(
            row * self.feature_vectors, self.feature_vectors, lambda n: self._store(self.zero, self.totals, n)
        )
        self._store(build.constant(-math.inf, f32), self.maxima, row)
        self._store(self.zero, self.weight_sums, row)

    def _score(self, keys: Span, number: Length) -> None:
        """Compute each head's scores for one vector of a chunk's keys. Those past the end score -inf."""
        build = self.build
        operand = self.attention.scoring.left
        first = build.let(keys.first + number * self.lanes)
        count = build.let(minimum(keys.steps - number * self.lanes, self.lanes))

        def multiply(lane: Length) -> None:
            key = build.let(first + minimum(lane, count - 1))
            self.prefetch_row(operand, self.depth, {self.key.name: key + PREFETCH_KEYS})
            self.prefetch_row(self.attention.values, self.feature, {self.value_key.name: key})
            sums = [self.zero] * self.height
            for part in range(self.depth_vectors):
                features = self._read_features(operand, self.point.at({self.key.name: key}), self.depth, part)
                for row in range(self.height):
                    query = self._load(self.queries, row * self.depth_vectors + part)
                    sums[row] = build.apply(math_ops.FmaOp, features, query, sums[row])
            for row, total in enumerate(sums):
                self._store(total, self.products, row * self.lanes + lane)

        def finish(row: Length) -> None:
            products = _sum_lanes(
                build, [self._load(self.products, row * self.lanes + n) for n in range(self.lanes)]
            )
            mask = build.lane_mask(build.index(count), self.lanes)
            at = self._at_head(row).along(self.key.name, first + build.lane(self.lanes), self.lanes, mask)
            scores = build.select(mask, self.finish_scores(products, at), -math.inf)
            self._store(scores, self.scores, row * (CHUNK_KEYS // self.lanes) + number)

        build.for_each(0, self.lanes, multiply)
        build.for_each(0, self.height, finish)

    def _weigh(self, row: Length, vectors: Length) -> None:
        """Turn one head's scores for a chunk into weights, and update its maximum and its sum."""
        build = self.build
        first = row * (CHUNK_KEYS // self.lanes)
        old_maximum = self._load(self.maxima, row)

        def larger(number: Length, maximum: Carried) -> Carried:
            return [build.apply(arith.MaximumfOp, maximum[0], self._load(self.scores, number))]

        (by_lane,) = build.loop(first, vectors, larger, [old_maximum])
        maximum = build.broadcast(build.reduce_lanes(vector.CombiningKindFlag.MAXIMUMF, by_lane), self.lanes)
        shift = self.shift(maximum)
        rescale = self.shifted_exp(old_maximum, shift)

        def weigh(number: Length, weight_sum: Carried) -> Carried:
            weights = self.weight(self._load(self.scores, number), shift)
            self._store(self.positive_if_lenient(weights, otherwise=0), self.scores, number)
            return [build.apply(arith.AddfOp, weight_sum[0], weights)]

        old_sum = build.apply(arith.MulfOp, self._load(self.weight_sums, row), rescale)
        (weight_sum,) = build.loop(first, vectors, weigh, [old_sum])
        self._store(weight_sum, self.weight_sums, row)
        self._store(maximum, self.maxima, row)
        self._store(self.positive_if_lenient(rescale, otherwise=0), self.rescales, row)

    def _add_values(self, keys: Span) -> None:
        """Set `totals = totals * rescale + weights x values`, with as many features at a time as fit."""
        registers = 2 * self.attention.softmax.tile_rows
        strips = ceildiv(self.feature_vectors, max(registers // self.height, 1))
        strip_vectors = ceildiv(self.feature_vectors, strips)
        for first in range(0, self.feature_vectors, strip_vectors):
            self._add_strip(keys, range(first, min(first + strip_vectors, self.feature_vectors)))

    def _add_strip(self, keys: Span, strip: range) -> None:
        build = self.build
        places = [(row, number) for row in range(self.height) for number in strip]

        def add_key(key: Length, sums: Carried) -> Carried:
            at = self.point.at({self.value_key.name: keys.first + key})
            values = {n: self._read_features(self.attention.values, at, self.feature, n) for n in strip}
            weights = [
                build.broadcast(build.load(self.scores, row * CHUNK_KEYS + key, f32), self.lanes)
                for row in range(self.height)
            ]
            pairs = zip(places, sums, strict=True)
            return [build.apply(math_ops.FmaOp, weights[row], values[n], total) for (row, n), total in pairs]

        # Each chunk is summed apart, so that rounding errors do not pile up over a long context.
        sums = build.loop(0, keys.steps, add_key, [self.zero] * len(places))
        for (row, number), chunk_sum in zip(places, sums, strict=True):
            place = row * self.feature_vectors + number
            earlier = self._load(self.totals, place)
            total = build.apply(math_ops.FmaOp, earlier, self._load(self.rescales, row), chunk_sum)
            self._store(total, self.totals, place)

    def _finish_row(self, row: Length) -> None:
        build = self.build
        divisor = self.divisor(
            build.reduce_lanes(vector.CombiningKindFlag.ADD, self._load(self.weight_sums, row))
        )

        def step(feature: Length, mask: SSAValue | None, _: Carried) -> Carried:
            at = self._at_head(row).along(self.feature.name, feature, self.lanes, mask)
            totals = at.load(self.totals, row * self.feature_vectors * self.lanes + feature)
            return self.lower_epilogue(build.apply(arith.DivfOp, totals, divisor), at)

        for_each_vector(build, Span(0, self.feature_vectors), self.feature_count, self.lanes, step)
