"""The loops of flash attention on a CPU: an online softmax, which never holds all the scores.

    for each vector of queries (a task):
        pack them; totals = 0
        for each chunk of keys:
            scores = keys x queries, in register tiles; then their scale and mask, and the maximum so far
            weights = exp(scores - maximum) / the number of keys, rounded up to a power of two
            totals = totals, scaled down to the new maximum, + values x weights
        totals / the sum of the weights, transposed; then the epilogue

Each lane is a query, so no step works across lanes, and the keys and the values are read where they lie.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects import arith
from xdsl.dialects import math as math_ops
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import SSAValue

from ngraph.dialects import kernels, loops
from ngraph.dialects.attributes import Axis
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.symbolic.lengths import Length, ceildiv, minimum, size_hint
from ngraph.support.dtypes import F32
from ngraph.support.targets import CACHE_LINE
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.cpu.packing import pack_panel, transpose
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

TILES_PER_CHUNK = 22
"""The number of register tiles of keys whose scores are held at once."""
SQUARE_SIDE = 8
"""The side of the squares in which the totals are transposed."""
F32_EXPONENT_MASK = 0x7F800000


def lower_attention(kernel: kernels.KernelOp, build: LoopBuilder, memory: dict[SSAValue, SSAValue]) -> None:
    """Build an attention kernel's loops. `memory` maps each of its buffers to a memref."""
    attention = Attention.match(kernel)
    one_vector_of_queries = (*[1] * (len(kernel.lengths) - 1), kernel.width)
    if attention is None or kernel.width < SQUARE_SIDE or kernel.block_sizes != one_vector_of_queries:
        raise error_at(kernel, "has a softmax, but is not attention as fuse-attention leaves it")
    *batch_lengths, query_count = kernel.lengths.values()

    def task(spans: list[Span]) -> None:
        *batch_positions, query_vector = (build.let(span.first) for span in spans)
        point = Point(build, memory, dict(zip(kernel.lengths, batch_positions, strict=False)))
        _AttentionTask(attention, point, query_vector).lower()

    steps = [*batch_lengths, ceildiv(query_count, kernel.width)]
    for_each_block(build, steps, [1] * len(steps), bool(kernel.parallel), task)


class _AttentionTask:
    """The state of lowering attention for one vector of queries.

    Its scratch arrays are made of rows that are one vector wide, with a lane for each query.
    """

    def __init__(self, attention: Attention, point: Point, query_vector: Length) -> None:
        self.attention = attention
        self.point = point
        self.build = build = point.build
        kernel = attention.softmax.kernel
        self.query = kernel.axes.data[-1]
        self.key = attention.softmax.axes.data[0]
        self.value_key = attention.weighted_sum.axes.data[0]
        """The axis that counts the keys in the product with the values."""
        self.feature = attention.feature_loop.axes.data[0]
        # `Attention.match` accepts only a constant number of features, so this hint is exact.
        self.feature_count = size_hint(self.feature.length)
        self.width = kernel.width
        self.tile_rows = attention.softmax.tile_rows
        self.chunk_size = TILES_PER_CHUNK * self.tile_rows
        self.row_type = with_lanes(f32, self.width)

        self.queries = chunk(build, query_vector, self.width, self.query.length)
        self.zero = build.constant(0, self.row_type)
        self.packed_queries = pack_panel(attention.scoring, point, self.queries.first, Span(query_vector, 1))
        self.scores = build.scratch(f32, self.chunk_size * self.width)
        """A row for each key of the current chunk: first its scores, and later its weights."""
        self.total_rows = ceildiv(self.feature_count, SQUARE_SIDE) * SQUARE_SIDE + self.tile_rows
        self.totals = build.scratch(f32, self.total_rows * self.width)
        """The weighted sum of the values, a row for each feature. The last square or tile may overhang."""
        self.weight_scale = self._weight_scale()

    def _weight_scale(self) -> SSAValue:
        """Return a power of two that keeps the weights' sum at most 1, so that the totals cannot overflow."""
        build = self.build
        # Clearing the fraction bits of 2n - 1 leaves n rounded up to a power of two.
        bound = build.convert(build.index(2 * self.key.length - 1), f32)
        exponent = build.apply(arith.AndIOp, build.bitcast(bound, i32), F32_EXPONENT_MASK)
        scale = build.apply(arith.DivfOp, 1, build.bitcast(exponent, f32))
        return build.broadcast(scale, self.width)

    def lower(self) -> None:
        build = self.build
        build.for_each(0, self.total_rows, lambda row: self._store_row(self.zero, self.totals, row))
        initial = [build.constant(-math.inf, self.row_type), self.zero]
        chunks = ceildiv(self.key.length, self.chunk_size)
        _, weight_sum = build.loop(0, chunks, self._add_chunk, initial)
        if not isinstance(self.key.length, int):  # With no keys the result is zero, and not 0 / 0.
            weight_sum = build.select(build.compare("eq", build.index(self.key.length), 0), 1, weight_sum)
        if self.attention.softmax.safe:  # So it is if every score is -inf, which leaves no weight.
            weight_sum = build.select(build.compare("oeq", weight_sum, 0), 1, weight_sum)
        self._lower_epilogue(self._positive_if_lenient(weight_sum, otherwise=1))

    def _load_row(self, memory: SSAValue, row: Length) -> SSAValue:
        return self.build.load(memory, row * self.width, self.row_type)

    def _store_row(self, value: SSAValue, memory: SSAValue, row: Length) -> None:
        self.build.store(self.build.broadcast(value, self.width), memory, row * self.width)

    def _add_chunk(self, number: Length, carried: Carried) -> Carried:
        """Add one chunk of keys to the totals. The loop carries each query's maximum and sum of weights."""
        build = self.build
        old_maximum, old_weight_sum = carried
        keys = chunk(build, number, self.chunk_size, self.key.length)

        def score_tile(tile: Length) -> None:
            self._score_tile(keys.first, tile * self.tile_rows)

        def finish_scores(row: Length, maximum: Carried) -> Carried:
            return [build.apply(arith.MaximumfOp, maximum[0], self._finish_scores(keys.first, row))]

        build.for_each(0, ceildiv(keys.steps, self.tile_rows), score_tile)
        (maximum,) = build.loop(0, keys.steps, finish_scores, [old_maximum])
        # While every score is -inf, subtracting the maximum would give NaN.
        shift = build.select(build.compare("oeq", maximum, -math.inf), 0, maximum)

        def shifted_exp(score: SSAValue) -> SSAValue:
            return build.apply(math_ops.ExpOp, build.apply(arith.SubfOp, score, shift))

        def weigh(row: Length, weight_sum: Carried) -> Carried:
            unscaled = shifted_exp(self._load_row(self.scores, row))
            weight = build.apply(arith.MulfOp, unscaled, self.weight_scale)
            self._store_row(self._positive_if_lenient(weight, otherwise=0), self.scores, row)
            return [build.apply(arith.AddfOp, weight_sum[0], weight)]

        rescale = shifted_exp(old_maximum)  # This brings the earlier chunks' sums down to the new maximum.
        (chunk_weight_sum,) = build.loop(0, keys.steps, weigh, [self.zero])
        self._add_values(keys, self._positive_if_lenient(rescale, otherwise=0))
        return [maximum, build.apply(math_ops.FmaOp, old_weight_sum, rescale, chunk_weight_sum)]

    def _positive_if_lenient(self, weight: SSAValue, otherwise: float) -> SSAValue:
        """Replace a weight of NaN or zero with `otherwise`, if the softmax is lenient.

        A lenient softmax gives zeros in place of NaN, as where every score is -inf. A query with a NaN
        weight, or with no weight at all, then gets the sum of its values times zero.
        """
        if not self.attention.softmax.lenient:
            return weight
        return self.build.select(self.build.compare("ogt", weight, 0), weight, otherwise)

    def _microkernel(
        self, operand: Operand, rows: Sequence[Point], summed: Axis, panel: SSAValue, sums: Carried
    ) -> Carried:
        """Add the product of an operand's rows and a scratch array onto `sums`, summing along one axis."""
        build = self.build
        row_pointers = [row.pointer_to(operand.read) for row in rows]
        count = build.index(summed.length)
        # `Attention.match` has checked that the stride is fixed, so the step is never None.
        row_step = build.index(operand.step(summed.name) or 0)
        panel_step = build.index(self.width)
        no_prefetch = [panel, build.index(0)]  # The panel is in the cache already.
        operands = [count, row_step, panel, panel_step, *no_prefetch, *row_pointers, *sums]
        op = loops.ContractOp.create(operands=operands, result_types=[self.row_type] * len(rows))
        build.insert(op)
        return op.results

    def _score_tile(self, chunk_start: Length, first_row: Length) -> None:
        """Multiply one register tile of keys by the queries. Keys past the end repeat the last one."""
        build = self.build
        scoring = self.attention.scoring
        depth = scoring.stage.axes.data[0]
        first_key = chunk_start + first_row
        keys = [build.let(minimum(first_key + r, self.key.length - 1)) for r in range(self.tile_rows)]
        rows = [self.point.at({self.key.name: key, depth.name: 0}) for key in keys]

        # The next tile's keys and this tile's values lie too far apart for the hardware to prefetch.
        def prefetch(key: Length) -> None:
            self._prefetch_row(scoring.left, depth, {self.key.name: key + self.tile_rows})
            self._prefetch_row(self.attention.values, self.feature, {self.value_key.name: key})

        build.for_each(first_key, self.tile_rows, prefetch)
        scores = self._microkernel(scoring.left, rows, depth, self.packed_queries, [self.zero] * len(rows))
        for r, score in enumerate(scores):
            self._store_row(score, self.scores, first_row + r)

    def _prefetch_row(self, operand: Operand, along: Axis, row: dict[str, Length]) -> None:
        """Prefetch each cache line of one key's or one value's features, if they are contiguous."""
        if operand.step(along.name) != 1:
            return
        for position in range(0, size_hint(along.length), CACHE_LINE // F32.itemsize):
            point = self.point.at(row | {along.name: position})
            self.build.prefetch(point.values[operand.read.tensor], point.resolve(operand.read.offset))

    def _finish_scores(self, chunk_start: Length, row: Length) -> SSAValue:
        """Pass one key's scores through the rest of the softmax's body, in place, and return them."""
        build = self.build
        stage = self.attention.scoring.stage
        mask = None
        if self.queries.steps != self.width:
            mask = build.lane_mask(build.index(self.queries.steps), self.width)
        at = self.point.at({self.key.name: chunk_start + row})
        at = at.along(self.query.name, self.queries.first + build.lane(self.width), self.width, mask)
        # The rest of the body finds the dot product in `values`, as if its stage had been lowered.
        at.values[stage.results[0]] = self._load_row(self.scores, row)
        (scores,) = at.lower(op for op in self.attention.softmax.body.ops if op is not stage)
        self._store_row(scores, self.scores, row)
        return scores

    def _value_tile_height(self) -> int:
        """Return the number of features in a register tile of the product with the values.

        The tallest tile may waste many rows past the last feature, so the next two heights are tried too. A
        tile's cost is estimated as its rows, plus 2 for the work that does not depend on its height.
        """
        heights = range(self.tile_rows, max(self.tile_rows - 3, 0), -1)
        return min(heights, key=lambda height: ceildiv(self.feature_count, height) * (height + 2))

    def _add_values(self, keys: Span, rescale: SSAValue) -> None:
        """Set `totals = totals * rescale + values x weights`, a register tile of features at a time."""
        build = self.build
        height = self._value_tile_height()
        summed = Axis(self.value_key.name, keys.steps)

        def add_tile(tile: Length) -> None:
            first = tile * height
            features = [build.let(minimum(first + r, self.feature_count - 1)) for r in range(height)]
            rows = [self.point.at({self.feature.name: f, summed.name: keys.first}) for f in features]
            rescaled = [
                build.apply(arith.MulfOp, self._load_row(self.totals, first + r), rescale)
                for r in range(height)
            ]
            totals = self._microkernel(self.attention.values, rows, summed, self.scores, rescaled)
            for r, total in enumerate(totals):
                self._store_row(total, self.totals, first + r)

        build.for_each(0, ceildiv(self.feature_count, height), add_tile)

    def _lower_epilogue(self, weight_sum: SSAValue) -> None:
        """Normalise the totals, and lower the rest of the kernel with the features in the lanes."""
        build = self.build
        stage = self.attention.weighted_sum
        vectors = ceildiv(self.feature_count, self.width)
        row_length = vectors * self.width
        by_query = build.scratch(f32, row_length * self.width)

        def normalize(row: Length) -> None:
            normalized = build.apply(arith.DivfOp, self._load_row(self.totals, row), weight_sum)
            self._store_row(normalized, self.totals, row)

        def finish_query(query: Length) -> None:
            def step(feature: Length, mask: SSAValue | None, _: Carried) -> Carried:
                at = self.point.at({self.query.name: self.queries.first + query})
                at = at.along(self.feature.name, feature, self.width, mask)
                result = replace(at, mask=None).load(by_query, query * row_length + feature)
                at.values[stage.results[0]] = result
                return at.lower(op for op in self.attention.feature_loop.body.ops if op is not stage)

            for_each_vector(build, Span(0, vectors), self.feature_count, self.width, step)

        build.for_each(0, self.feature_count, normalize)
        self._transpose_totals(by_query, row_length)
        build.for_each(0, self.queries.steps, finish_query)

    def _transpose_totals(self, destination: SSAValue, row_length: int) -> None:
        """Copy the totals to an array that has a row of `row_length` features for each query."""
        build = self.build
        side = SQUARE_SIDE
        type = with_lanes(f32, side)

        def copy_square(feature: Length, query: Length) -> None:
            rows = [build.load(self.totals, (feature + r) * self.width + query, type) for r in range(side)]
            for r, column in enumerate(transpose(build, rows)):
                build.store(column, destination, (query + r) * row_length + feature)

        def copy_strip(strip: Length) -> None:
            build.for_each(0, self.width // side, lambda square: copy_square(strip * side, square * side))

        build.for_each(0, ceildiv(self.feature_count, side), copy_strip)
