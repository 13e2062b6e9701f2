"""The loops of a `kernels.sort`: a filter that gathers candidates, and a bitonic network that orders them.

    for each vector of values:
        if there is no room for more candidates: sort them, keep the lowest, and lower the threshold
        append the values that are not above the threshold
    sort the candidates

Once the threshold has settled, few values pass, so selecting the top k takes little more than reading them.

The network works on whole vectors, called *units*. To merge sorted runs, each unit first meets its mirror
image in the merged run, and then the unit `gap` away, as `gap` halves. Every exchange moves the lower value
to the lower position, so a partner beyond the end can be skipped, and the count need not be a power of two.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from xdsl.dialects import arith
from xdsl.dialects.builtin import i64
from xdsl.dialects.vector import CombiningKindFlag
from xdsl.ir import SSAValue

from ngraph.dialects import kernels, loops
from ngraph.dialects.symbolic.lengths import Length, ceildiv, maximum, minimum
from ngraph.dialects.symbolic.ranges import upper_limit
from ngraph.transforms.loops.builder import Carried
from ngraph.transforms.loops.values import INDEX

if TYPE_CHECKING:
    from ngraph.transforms.conversion.kernels_to_loops.bodies import Point

HIGHEST = 2**63 - 1
CACHED_LEVELS = 10
"""The logarithm of the number of units that go through all their short gaps together, while in the cache."""
MAX_LEVELS = 44


class SortLowering:
    """The state of lowering one sort, at a point of its kernel's axes."""

    def __init__(self, op: kernels.SortOp, point: Point) -> None:
        self.op = op
        self.point = point
        self.build = point.build
        ((self.axis, self.length),) = op.axes.data
        self.unit = kernels.sorting_unit(self.length)
        self.room = kernels.sorting_room(self.length, op.keep.data)
        self.memory = point.values[op.write.tensor]

    def lower(self) -> None:
        build = self.build
        vectors = ceildiv(self.length, self.unit)

        def step(number: Length, carried: Carried) -> Carried:
            is_past_end = build.compare("eq", build.index(number), build.index(vectors))
            is_full = build.compare("sgt", carried[0], build.index(self.room - self.unit))
            must_sort = build.apply(arith.OrIOp, is_past_end, is_full)
            state = build.branch(
                must_sort, lambda: self._keep_lowest(build.bind(carried[0])), lambda _: carried
            )
            has_more = build.compare("ne", build.index(number), build.index(vectors))
            (count,) = build.branch(has_more, lambda: [self._append(number, *state)], lambda _: state[:1])
            return [count, state[1]]

        build.loop(0, vectors + 1, step, [build.index(0), build.constant(HIGHEST, i64)])

    # The filter.

    def _append(self, number: Length, count: SSAValue, threshold: SSAValue) -> SSAValue:
        """Append those of one vector of values that are not above the threshold, and return the new count."""
        build = self.build
        first = number * self.unit
        mask = None
        if self.length % self.unit != 0:
            mask = build.lane_mask(build.index(minimum(self.length - first, self.unit)), self.unit)
        at = self.point.along(self.axis, first + build.lane(self.unit), self.unit, mask)
        at.lower(list(self.op.body.ops)[:-2])
        values = build.broadcast(at.values[self.op.write.value], self.unit)
        passes = build.compare("sle", values, threshold)
        if mask:
            passes = build.all_of([passes, mask])

        def append_all() -> Carried:
            self._store(values, build.bind(count))
            return [build.apply(arith.AddiOp, count, self.unit)]

        def append_each() -> Carried:
            # A branch would mispredict, so all are written, and the next overwrites one that did not pass.
            lanes = build.scratch(i64, 2 * self.unit)
            build.store(values, lanes, 0)
            build.store(build.convert(passes, i64, unsigned=True), lanes, self.unit)

            def append_one(lane: Length, carried: Carried) -> Carried:
                build.store(build.load(lanes, lane, i64), self.memory, self._offset(build.bind(carried[0])))
                step = build.convert(build.load(lanes, self.unit + lane, i64), INDEX)
                return [build.apply(arith.AddiOp, carried[0], step)]

            return build.loop(0, self.unit, append_one, [count])

        def append_some() -> Carried:
            all_pass = build.reduce_lanes(CombiningKindFlag.AND, passes)
            return build.branch(all_pass, append_all, lambda _: append_each())

        return build.branch(build.reduce_lanes(CombiningKindFlag.OR, passes), append_some, lambda _: [count])[
            0
        ]

    def _keep_lowest(self, count: Length) -> Carried:
        """Sort the candidates, and return the number that are kept and the highest of those."""
        build = self.build
        units = build.let(ceildiv(count, self.unit))

        def sort_unit(number: Length) -> None:
            start = number * self.unit
            is_candidate = build.lane_mask(build.index(minimum(count - start, self.unit)), self.unit)
            values = build.select(is_candidate, self._load(start), HIGHEST)
            for level in range(1, self.unit.bit_length()):
                values = self._exchange_lanes(values, flip=2**level - 1, upper=2 ** (level - 1))
                values = self._finish_lanes(values, gap=2**level // 4)
            self._store(values, start)

        build.for_each(0, units, sort_unit)
        most_units = upper_limit(self.room) / self.unit
        levels = math.ceil(math.log2(min(most_units, 2**MAX_LEVELS)))
        build.for_each(0, levels, lambda level: self._merge_if_needed(level, units))
        kept = build.let(minimum(count, maximum(self.op.keep.data, 0)))
        return [build.index(kept), build.load(self.memory, self._offset(maximum(kept - 1, 0)), i64)]

    # The network.

    def _merge_if_needed(self, level: Length, units: Length) -> None:
        """Merge each two sorted runs of `2**level` units, unless one run has them all."""
        build = self.build
        run = self._power_of_two(level)

        def merge() -> Carried:
            build.insert(
                loops.PollOp.create(operands=[build.compare("sge", build.index(level), CACHED_LEVELS)])
            )
            self._exchange_units(0, units, run, is_mirrored=True)
            short_levels = build.let(minimum(level, CACHED_LEVELS))
            self._halve_gaps(0, units, level, level - short_levels)

            def finish_chunk(number: Length) -> None:
                first = number * 2**CACHED_LEVELS
                end = build.let(minimum(first + 2**CACHED_LEVELS, units))
                self._halve_gaps(first, end, short_levels, short_levels)
                build.for_each(first, end - first, finish_unit)

            def finish_unit(number: Length) -> None:
                start = number * self.unit
                self._store(self._finish_lanes(self._load(start), gap=self.unit // 2), start)

            build.for_each(0, ceildiv(units, 2**CACHED_LEVELS), finish_chunk)
            return ()

        self._when(build.compare("slt", build.index(run), build.index(units)), merge)

    def _halve_gaps(self, first: Length, end: Length, level: Length, rounds: Length) -> None:
        """Exchange some units in rounds, of which the first has a gap of `2**(level - 1)`."""
        self.build.for_each(
            0, rounds, lambda done: self._exchange_units(first, end, self._power_of_two(level - 1 - done))
        )

    def _exchange_units(self, first: Length, end: Length, gap: Length, is_mirrored: bool = False) -> None:
        """Order each pair of units that are `gap` apart, or mirror images in a run of twice that length."""
        build = self.build
        backwards = range(self.unit - 1, -1, -1)

        def exchange(pair: Length) -> None:
            # Inserting a 0 bit into a pair's number, at the gap's place, gives its lower unit.
            upper_bits = build.apply(arith.AndIOp, build.index(pair), build.index(-gap))
            low = build.let(first + pair + build.bind(upper_bits))
            flip = 2 * gap - 1 if is_mirrored else gap
            high = build.bind(build.apply(arith.XOrIOp, build.index(low), build.index(flip)))

            def order() -> Carried:
                a = self._load(low * self.unit)
                b = self._load(high * self.unit)
                b = build.shuffle(b, b, backwards) if is_mirrored else b
                higher = build.apply(arith.MaxSIOp, a, b)
                self._store(build.apply(arith.MinSIOp, a, b), low * self.unit)
                self._store(
                    build.shuffle(higher, higher, backwards) if is_mirrored else higher, high * self.unit
                )
                return ()

            self._when(build.compare("slt", build.index(high), build.index(end)), order)

        runs = build.let(ceildiv(build.let(end - first), 2 * gap))
        build.for_each(0, runs * gap, exchange)

    def _finish_lanes(self, values: SSAValue, gap: int) -> SSAValue:
        while gap:
            values = self._exchange_lanes(values, flip=gap, upper=gap)
            gap //= 2
        return values

    def _exchange_lanes(self, values: SSAValue, flip: int, upper: int) -> SSAValue:
        """Order each lane with the one whose number differs by the bits `flip`. `upper` marks the higher."""
        build = self.build
        partners = build.shuffle(values, values, [lane ^ flip for lane in range(self.unit)])
        lower = build.apply(arith.MinSIOp, values, partners)
        higher = build.apply(arith.MaxSIOp, values, partners)
        return build.shuffle(
            lower, higher, [lane + self.unit * bool(lane & upper) for lane in range(self.unit)]
        )

    def _power_of_two(self, exponent: Length) -> Length:
        return self.build.bind(self.build.apply(arith.ShLIOp, 1, self.build.index(exponent)))

    def _when(self, condition: SSAValue, then: Callable[[], Carried]) -> None:
        self.build.branch(condition, then, lambda _: ())

    # The candidates lie where the body writes.

    def _offset(self, position: Length) -> Length:
        return self.point.at({self.axis: position}).resolve(self.op.write.offset)

    def _unit_at(self, start: Length) -> Point:
        return self.point.along(self.axis, start + self.build.lane(self.unit), self.unit, mask=None)

    def _load(self, start: Length) -> SSAValue:
        at = self._unit_at(start)
        return at.load(self.memory, at.resolve(self.op.write.offset))

    def _store(self, values: SSAValue, start: Length) -> None:
        at = self._unit_at(start)
        at.store(values, self.memory, at.resolve(self.op.write.offset))
