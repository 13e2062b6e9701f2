"""The loops of attention, with an online softmax.

    for each vector of queries (a task):
        pack them; totals = 0
        for each run of keys:
            scores = keys x queries, in register tiles; then their epilogue, and their maximum so far
            weights = exp(scores - maximum) / the number of keys, rounded up to a power of two
            totals = totals, scaled down to the new maximum, + values x weights
        totals / the sum of the weights, transposed; then the epilogue

Each lane is a query, so no step works across lanes, and the keys and the values are read where they lie.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from xdsl.dialects import arith, vector
from xdsl.dialects import math as math_ops
from xdsl.dialects.builtin import VectorType, f32, i1, i32
from xdsl.ir import SSAValue

from ngraph.dialects import kernels, loops
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.symbolic.lengths import Length, ceildiv, minimum, size_hint
from ngraph.support.targets import CACHE_LINE
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.cpu.packing import pack_panel, transposed
from ngraph.transforms.conversion.kernels_to_loops.ranges import Span, each_block, each_vector, piece
from ngraph.transforms.kernels.analysis.attention import Attention
from ngraph.transforms.kernels.analysis.contractions import Operand
from ngraph.transforms.loops.builder import Carried, LoopBuilder
from ngraph.transforms.loops.values import with_lanes

TILES_IN_A_RUN = 22
SIDE = 8
"""Of the squares that the totals are transposed in."""
EXPONENT_BITS = 0x7F800000


def lower_attention(kernel: kernels.KernelOp, build: LoopBuilder, memory: dict[SSAValue, SSAValue]) -> None:
    attention = Attention.match(kernel)
    if (
        attention is None
        or kernel.width < SIDE
        or kernel.block_sizes != (*[1] * (len(kernel.lengths) - 1), kernel.width)
    ):
        raise error_at(kernel, "has a softmax, but is not attention as fuse-attention leaves it")
    *batch, queries = kernel.lengths.values()

    def task(spans: list[Span]) -> None:
        *at, panel = (build.named(first) for first, _ in spans)
        _Task(attention, Point(build, memory, dict(zip(kernel.lengths, at, strict=False))), panel).lower()

    steps = [*batch, ceildiv(queries, kernel.width)]
    each_block(build, steps, [1] * len(steps), bool(kernel.parallel), task)


class _Task:
    def __init__(self, attention: Attention, point: Point, panel: Length) -> None:
        self.attention, self.point, self.build = attention, point, point.build
        kernel = attention.softmax.kernel
        self.query, self.width, self.height = kernel.axes.data[-1], kernel.width, attention.softmax.height
        self.key, self.feature = attention.softmax.axes.data[0], attention.features.axes.data[0]
        self.queries = piece(self.build, panel, self.width, self.query.length)
        self.type, self.run = with_lanes(f32, self.width), TILES_IN_A_RUN * self.height
        self.zero, self.features = self.build.constant(0, self.type), size_hint(self.feature.length)
        self.packed = pack_panel(attention.scoring, point, self.queries[0], (panel, 1))
        self.scores = self.build.scratch(f32, self.run * self.width)
        self.padded = ceildiv(self.features, SIDE) * SIDE + self.height
        self.totals = self.build.scratch(f32, self.padded * self.width)
        self.weight_scale = self._weight_scale()

    def _weight_scale(self) -> SSAValue:
        """Return a power of two that keeps the weights' sum at most 1, so that the totals cannot overflow."""
        build = self.build
        bound = build.convert(build.index(2 * self.key.length - 1), f32)
        exponent = build.apply(arith.AndIOp, build.bitcast(bound, i32), EXPONENT_BITS)
        scale = build.apply(arith.DivfOp, 1, build.bitcast(exponent, f32))
        return build.broadcast(scale, self.width)

    def lower(self) -> None:
        build = self.build
        build.each(0, self.padded, lambda row: self._store(self.zero, self.totals, row))
        start = [build.constant(-math.inf, self.type), self.zero]
        _, total = build.loop(0, ceildiv(self.key.length, self.run), self._meet, start)
        if not isinstance(self.key.length, int):  # A sum of no values is zero.
            total = build.select(build.compare("eq", build.index(self.key.length), 0), 1, total)
        self._finish(self._if_lenient(total, 1))

    def _load(self, memory: SSAValue, row: Length) -> SSAValue:
        return self.build.load(memory, row * self.width, self.type)

    def _store(self, value: SSAValue, memory: SSAValue, row: Length) -> None:
        self.build.store(self.build.broadcast(value, self.width), memory, row * self.width)

    def _meet(self, number: Length, carried: Carried) -> Carried:
        """Take in one run of keys. What is carried is each query's highest score, and its weights' sum."""
        build, (first, count) = self.build, piece(self.build, number, self.run, self.key.length)
        build.each(0, ceildiv(count, self.height), lambda tile: self._score(first, tile * self.height))
        (highest,) = build.loop(0, count, lambda n, so_far: self._adjust(first, n, *so_far), carried[:1])
        # While every score is -inf, there is nothing to subtract.
        shift = build.select(build.compare("oeq", highest, -math.inf), 0, highest)

        def weight(score: SSAValue) -> SSAValue:
            return build.apply(math_ops.ExpOp, build.apply(arith.SubfOp, score, shift))

        def weigh(n: Length, total: Carried) -> Carried:
            value = build.apply(arith.MulfOp, weight(self._load(self.scores, n)), self.weight_scale)
            self._store(self._if_lenient(value, 0), self.scores, n)
            return [build.apply(arith.AddfOp, *total, value)]

        fading = weight(carried[0])
        (total,) = build.loop(0, count, weigh, [self.zero])
        heights = range(self.height, max(self.height - 3, 0), -1)
        height = min(heights, key=lambda h: ceildiv(self.features, h) * (h + 2))
        tiles, kept = ceildiv(self.features, height), self._if_lenient(fading, 0)
        build.each(0, tiles, lambda t: self._mix((first, count), t * height, height, kept))
        return [highest, build.apply(math_ops.FmaOp, carried[1], fading, total)]

    def _if_lenient(self, weight: SSAValue, otherwise: float) -> SSAValue:
        """A lenient row with a weight of NaN, or with none, comes to the sum of its values times zero."""
        if not self.attention.softmax.lenient:
            return weight
        return self.build.select(self.build.compare("ogt", weight, 0), weight, otherwise)

    def _contract(
        self,
        operand: Operand,
        rows: Sequence[Point],
        along: tuple[str, Length],
        panel: SSAValue,
        sums: Carried,
    ) -> Carried:
        build, read = self.build, operand.read
        pointers = [build.view(row.values[read.tensor], row.resolve(read.offset)) for row in rows]
        count, step, width, none = map(build.index, (along[1], operand.step(along[0]) or 0, self.width, 0))
        operands = [count, step, panel, width, panel, none, *pointers, *sums]
        build.insert(op := loops.ContractOp.create(operands=operands, result_types=[self.type] * len(rows)))
        return op.results

    def _score(self, first: Length, start: Length) -> None:
        """One tile of keys. Those past the end repeat the last."""
        scoring, (summed,), build = self.attention.scoring, self.attention.mixing.lengths, self.build
        depth = scoring.stage.axes.data[0]
        keys = [build.named(minimum(first + start + r, self.key.length - 1)) for r in range(self.height)]
        rows = [self.point.at({self.key.name: key, depth.name: 0}) for key in keys]

        def fetch(key: Length) -> None:
            """The next tile's keys and this one's values, which lie too far apart to be foreseen."""
            self._prefetch(scoring.left, depth, {self.key.name: key + self.height})
            self._prefetch(self.attention.values, self.feature, {summed: key})

        build.each(first + start, self.height, fetch)
        sums = self._contract(scoring.left, rows, depth, self.packed, [self.zero] * len(rows))
        for r, score in enumerate(sums):
            self._store(score, self.scores, start + r)

    def _prefetch(self, operand: Operand, along: tuple[str, Length], at: dict[str, Length]) -> None:
        for position in range(0, size_hint(along[1]), CACHE_LINE // 4) if operand.step(along[0]) == 1 else ():
            point = self.point.at(at | {along[0]: position})
            self.build.prefetch(point.values[operand.read.tensor], point.resolve(operand.read.offset))

    def _adjust(self, first: Length, n: Length, highest: SSAValue) -> Carried:
        """One key's scores, through their scale and mask."""
        build, stage, (query, count) = self.build, self.attention.scoring.stage, self.queries
        mask = None
        if count != self.width:
            mask = build.make(vector.CreateMaskOp, [build.index(count)], VectorType(i1, [self.width]))
        at = self.point.at({self.key.name: first + n})
        at = at.along(self.query.name, query + build.lane(self.width), self.width, mask)
        at.values[stage.results[0]] = self._load(self.scores, n)
        (score,) = at.lower(op for op in self.attention.softmax.body.ops if op is not stage)
        self._store(score, self.scores, n)
        return [build.apply(arith.MaximumfOp, highest, score)]

    def _mix(self, keys: Span, start: Length, height: int, fading: SSAValue) -> None:
        """One tile of the values' features."""
        build, (summed,) = self.build, self.attention.mixing.lengths
        features = [build.named(minimum(start + r, self.features - 1)) for r in range(height)]
        rows = [self.point.at({self.feature.name: feature, summed: keys[0]}) for feature in features]
        faded = [build.apply(arith.MulfOp, self._load(self.totals, start + r), fading) for r in range(height)]
        for r, total in enumerate(
            self._contract(self.attention.values, rows, (summed, keys[1]), self.scores, faded)
        ):
            self._store(total, self.totals, start + r)

    def _finish(self, weight: SSAValue) -> None:
        build, mixing, width = self.build, self.attention.mixing, self.width
        length, side = ceildiv(self.features, width) * width, with_lanes(f32, SIDE)
        turned = build.scratch(f32, length * width)

        def divide(row: Length) -> None:
            self._store(build.apply(arith.DivfOp, self._load(self.totals, row), weight), self.totals, row)

        def square(row: Length, lane: Length) -> None:
            rows = [build.load(self.totals, (row + r) * width + lane, side) for r in range(SIDE)]
            for r, column in enumerate(transposed(build, rows)):
                build.store(column, turned, (lane + r) * length + row)

        def epilogue(query: Length) -> Callable[[Length, SSAValue | None, Carried], Carried]:
            def finish(feature: Length, mask: SSAValue | None, _: Carried) -> Carried:
                at = self.point.at({self.query.name: self.queries[0] + query})
                at = at.along(self.feature.name, feature, width, mask)
                at.values[mixing.results[0]] = replace(at, mask=None).load(turned, query * length + feature)
                return at.lower(op for op in self.attention.features.body.ops if op is not mixing)

            return finish

        build.each(0, self.features, divide)
        squares = ceildiv(self.features, SIDE)
        build.each(0, squares, lambda r: build.each(0, width // SIDE, lambda n: square(r * SIDE, n * SIDE)))
        every = 0, length // width
        build.each(
            0, self.queries[1], lambda m: each_vector(build, every, self.features, width, epilogue(m), ())
        )
