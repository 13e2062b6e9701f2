"""Flash attention for many queries, as in a prompt or an encoder.

    for each vector of queries (a task):
        pack them; totals = 0
        for each chunk of the keys that they see:
            scores = keys x queries, in register tiles; then their scale and mask, and the maximum so far
            weights = exp(scores - maximum) / the number of keys, rounded up to a power of two
            totals = totals, scaled down to the new maximum, + values x weights
        totals / the sum of the weights, transposed; then the epilogue

Each lane is a query, so no step works across lanes. Keys and values of f32 are read where they lie. Any
others are widened into scratch memory, a chunk at a time.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects import math as math_ops
from xdsl.dialects.builtin import f32
from xdsl.ir import SSAValue

from ngraph.dialects import loops
from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, ceildiv, minimum, size_hint
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.cpu.attention.task import AttentionTask
from ngraph.transforms.conversion.kernels_to_loops.cpu.packing import pack_panel, read_operand
from ngraph.transforms.conversion.kernels_to_loops.cpu.squares import transpose
from ngraph.transforms.conversion.kernels_to_loops.strip_mining import (
    Span,
    chunk,
    for_each_block,
    for_each_vector,
)
from ngraph.transforms.kernels.analysis.attention import Attention
from ngraph.transforms.kernels.analysis.contractions import Operand
from ngraph.transforms.loops.builder import Carried
from ngraph.transforms.loops.values import with_lanes

TILES_PER_CHUNK = 22
"""The number of register tiles of keys whose scores are held at once."""
SQUARE_SIDE = 8
"""The side of the squares in which the totals are transposed."""


def lower_many_queries(attention: Attention, origin: Point) -> None:
    kernel = attention.softmax.kernel
    build = origin.build
    *batch_lengths, query_count = kernel.lengths.values()

    def task(spans: list[Span]) -> None:
        *batch_positions, query_vector = (build.let(span.first) for span in spans)
        point = origin.at(dict(zip(kernel.lengths, batch_positions, strict=False)))
        _ManyQueriesTask(attention, point, query_vector).lower()

    steps = [*batch_lengths, ceildiv(query_count, kernel.width)]
    for_each_block(build, steps, [1] * len(steps), bool(kernel.parallel), task)


class _Matrix(NamedTuple):
    """A chunk of the keys or of the values, as f32 that a pointer can walk."""

    pointer_to: Callable[[Length, Length], SSAValue]
    """A function from a key's position in the chunk, and a feature's, to that element's memory."""
    key_step: Length
    feature_step: Length


class _ManyQueriesTask(AttentionTask):
    """The state of lowering attention for one vector of queries.

    Its scratch arrays are made of rows that are one vector wide, with a lane for each query.
    """

    def __init__(self, attention: Attention, point: Point, query_vector: Length) -> None:
        super().__init__(attention, point)
        build = self.build
        self.query = attention.query
        self.width = attention.softmax.kernel.width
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

    def lower(self) -> None:
        build = self.build
        build.for_each(0, self.total_rows, lambda row: self._store_row(self.zero, self.totals, row))
        keys = self.visible_keys(self.query.name, self.queries)

        def add_chunk(number: Length, carried: Carried) -> Carried:
            first, count = chunk(build, number, self.chunk_size, keys.steps)
            return self._add_chunk(Span(build.let(keys.first + first), count), *carried)

        initial = [build.constant(-math.inf, self.row_type), self.zero]
        _, weight_sum = build.loop(0, ceildiv(keys.steps, self.chunk_size), add_chunk, initial)
        self._finish(self.divisor(weight_sum))

    def _load_row(self, memory: SSAValue, row: Length) -> SSAValue:
        return self.build.load(memory, row * self.width, self.row_type)

    def _store_row(self, value: SSAValue, memory: SSAValue, row: Length) -> None:
        self.build.store(self.build.broadcast(value, self.width), memory, row * self.width)

    def _add_chunk(self, keys: Span, old_maximum: SSAValue, old_weight_sum: SSAValue) -> Carried:
        """Add one chunk of keys to the totals. Return each query's maximum and sum of weights so far."""
        build = self.build
        key_matrix = self._as_matrix(self.attention.scoring.left, self.key.name, self.depth, keys)

        def score_tile(tile: Length) -> None:
            self._score_tile(key_matrix, keys, tile * self.tile_rows)

        def finish_scores(row: Length, maximum: Carried) -> Carried:
            return [build.apply(arith.MaximumfOp, maximum[0], self._finish_row(keys.first, row))]

        build.for_each(0, ceildiv(keys.steps, self.tile_rows), score_tile)
        (maximum,) = build.loop(0, keys.steps, finish_scores, [old_maximum])
        shift = self.shift(maximum)

        def weigh(row: Length, weight_sum: Carried) -> Carried:
            weight = self.weight(self._load_row(self.scores, row), shift)
            self._store_row(self.positive_if_lenient(weight, otherwise=0), self.scores, row)
            return [build.apply(arith.AddfOp, weight_sum[0], weight)]

        # This brings the earlier chunks' sums down to the new maximum.
        rescale = self.shifted_exp(old_maximum, shift)
        (chunk_weight_sum,) = build.loop(0, keys.steps, weigh, [self.zero])
        self._add_values(keys, self.positive_if_lenient(rescale, otherwise=0))
        return [maximum, build.apply(math_ops.FmaOp, old_weight_sum, rescale, chunk_weight_sum)]

    def _as_matrix(self, operand: Operand, key_axis: str, feature: Axis, keys: Span) -> _Matrix:
        """Return a chunk of an operand: where it lies if that can be, and otherwise as a copy."""
        build = self.build

        def at(key: Length, position: Length) -> Point:
            return self.point.at({key_axis: keys.first + key, feature.name: position})

        key_step = operand.step(key_axis)
        feature_step = operand.step(feature.name)
        if operand.root is operand.read and key_step is not None and feature_step is not None:
            return _Matrix(lambda *place: at(*place).pointer_to(operand.read), key_step, feature_step)

        row_length = size_hint(feature.length)
        copy = build.scratch(f32, self.chunk_size * row_length)

        def copy_row(key: Length) -> None:
            def copy_vector(position: Length, mask: SSAValue | None, _: Carried) -> Carried:
                lanes = at(key, 0).along(feature.name, position, self.width, mask)
                lanes.store(read_operand(operand, lanes), copy, key * row_length + position)
                return ()

            for_each_vector(
                build, Span(0, ceildiv(row_length, self.width)), row_length, self.width, copy_vector
            )

        build.for_each(0, keys.steps, copy_row)
        return _Matrix(lambda key, position: build.view(copy, key * row_length + position), row_length, 1)

    def _microkernel(
        self, rows: Sequence[SSAValue], step: Length, count: Length, panel: SSAValue, sums: Carried
    ) -> Carried:
        """Add the product of some rows and a scratch array onto `sums`. Each row has `count` terms."""
        build = self.build
        no_prefetch = [panel, build.index(0)]  # The panel is in the cache already.
        operands = [
            build.index(count),
            build.index(step),
            panel,
            build.index(self.width),
            *no_prefetch,
            *rows,
            *sums,
        ]
        op = loops.ContractOp.create(operands=operands, result_types=[self.row_type] * len(rows))
        build.insert(op)
        return op.results

    def _score_tile(self, matrix: _Matrix, keys: Span, first_row: Length) -> None:
        """Multiply one register tile of keys by the queries. Keys past the end repeat the last one."""
        build = self.build
        positions = [build.let(minimum(first_row + r, keys.steps - 1)) for r in range(self.tile_rows)]
        rows = [matrix.pointer_to(position, 0) for position in positions]

        # The next tile's keys and this tile's values lie too far apart for the hardware to prefetch.
        def prefetch(key: Length) -> None:
            self.prefetch_row(self.attention.scoring.left, self.depth, {self.key.name: key + self.tile_rows})
            self.prefetch_row(self.attention.values, self.feature, {self.value_key.name: key})

        build.for_each(keys.first + first_row, self.tile_rows, prefetch)
        zeros = [self.zero] * len(rows)
        scores = self._microkernel(rows, matrix.feature_step, self.depth_count, self.packed_queries, zeros)
        for r, score in enumerate(scores):
            self._store_row(score, self.scores, first_row + r)

    def _finish_row(self, chunk_start: Length, row: Length) -> SSAValue:
        """Turn one key's dot products into scores, in place, and return them."""
        build = self.build
        mask = None
        if self.queries.steps != self.width:
            mask = build.lane_mask(build.index(self.queries.steps), self.width)
        at = self.point.at({self.key.name: chunk_start + row})
        at = at.along(self.query.name, self.queries.first + build.lane(self.width), self.width, mask)
        scores = self.finish_scores(self._load_row(self.scores, row), at)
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
        matrix = self._as_matrix(self.attention.values, self.value_key.name, self.feature, keys)

        def add_tile(tile: Length) -> None:
            first = tile * height
            features = [build.let(minimum(first + r, self.feature_count - 1)) for r in range(height)]
            rows = [matrix.pointer_to(0, feature) for feature in features]
            rescaled = [
                build.apply(arith.MulfOp, self._load_row(self.totals, first + r), rescale)
                for r in range(height)
            ]
            totals = self._microkernel(rows, matrix.key_step, keys.steps, self.scores, rescaled)
            for r, total in enumerate(totals):
                self._store_row(total, self.totals, first + r)

        build.for_each(0, ceildiv(self.feature_count, height), add_tile)

    def _finish(self, weight_sum: SSAValue) -> None:
        """Normalise the totals, and lower the rest of the kernel with the features in the lanes."""
        build = self.build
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
                return self.lower_epilogue(result, at)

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
