"""Branches and loops whose values may change their lengths.

The axes level has one type for both sides of a branch, and for every step of a loop. Where a model has
not, a first run surveys the lengths, and the second has them measured. Of the first, only what those
lengths depend on is ever computed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple, TypeAlias

from xdsl.ir import Region, SSAValue

from ngraph.dialects.attributes import Axis, fresh_name
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import TensorType, type_of
from ngraph.dialects.tensor_axes.control import yielded
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import Integer, Invalid, Undecided, names_of, shape_of
from ngraph.support.dtypes import BOOL, I64

Values: TypeAlias = Sequence[SSAValue]
Place: TypeAlias = tuple[int, int]
"""The position of a value, and of one of its axes."""

LEAST_ROOM = 64
"""For an axis that grows in a loop. A survey that runs out of room starts again with twice what it needs."""


def rehearse(
    build: PositionalBuilder, types: Sequence[TensorType], body: Callable[[Values], Values]
) -> list[TensorType]:
    """The types that a body would give. Nothing is kept of it."""
    with build.evaluator.inside():
        region = build.named.region(types, body)
    assert region.block.last_op is not None
    found = [type_of(x) for x in region.block.last_op.operands]
    region.drop_all_references()
    return found


def _check_kinds(a: Sequence[TensorType], b: Sequence[TensorType], what: str, unknown: Integer) -> None:
    for one, other in zip(a, b, strict=True):
        if one.dtype != other.dtype:
            raise Invalid(f"a result is {one.dtype} or {other.dtype}, depending on {what}")
        if len(one.shape) != len(other.shape):
            raise Undecided(
                f"a result has {len(one.shape)} or {len(other.shape)} axes, depending on {what}", unknown
            )


def _lengths_at(build: PositionalBuilder, values: Values, places: Sequence[Place]) -> list[SSAValue]:
    return [build.evaluator.tensor(shape_of(values[k])[axis]) for k, axis in places]


def _fitted(
    build: PositionalBuilder, values: Values, types: Sequence[TensorType], lengths: dict[Place, Length]
) -> list[SSAValue]:
    """With the names of some types, and their lengths but for those given."""
    return [
        build.fit(
            build.rename(x, type.names), [lengths.get((k, axis), n) for axis, n in enumerate(type.shape)]
        )
        for k, (x, type) in enumerate(zip(values, types, strict=True))
    ]


def _moved(build: PositionalBuilder, region: Region) -> Values:
    """Put its ops where the builder is. Gives what it yields."""
    *ops, last = region.block.ops
    for op in ops:
        location = op.location
        build.named.insert_any(region.block.detach_op(op))
        op.location = location
    return [*last.operands]


def branch(
    build: PositionalBuilder, condition: SSAValue, then: Callable[[], Values], otherwise: Callable[[], Values]
) -> Values:
    """Each side is built once, unless lengths must be surveyed. Nesting would multiply any repeats."""

    def conditional(side: Callable[[], Values], finish: Callable[[Values], Values] = list) -> Values:
        with build.evaluator.inside(is_conditional=True):
            return finish(side())

    def run(sides: Sequence[Callable[[], Values]], finish: Callable[[Values], Values]) -> Values:
        return build.named.branch(condition, *(partial(conditional, side, finish) for side in sides))

    with ExitStack() as drafts:
        regions: list[Region] = []
        for side, other, taken in ((then, otherwise, True), (otherwise, then, False)):
            try:
                regions.append(build.named.region([], lambda _, side=side: conditional(side)))  # type: ignore[misc]
            except Invalid as error:  # These shapes may be meant for the other side alone.
                build.evaluator.check(build.apply("not_equal", condition, taken), str(error))
                return other()
            drafts.callback(regions[-1].drop_all_references)
        first, second = ([*map(type_of, yielded(region))] for region in regions)
        _check_kinds(first, second, "the branch", condition)
        unsettled = [
            (k, axis)
            for k, (a, b) in enumerate(zip(first, second, strict=True))
            for axis, length in enumerate(a.shape)
            if length != b.shape[axis] or not build.evaluator.is_in_scope(length)
        ]
        surveyed = run((then, otherwise), lambda xs: _lengths_at(build, xs, unsettled)) if unsettled else []
        lengths = dict(zip(unsettled, map(build.evaluator.length, surveyed), strict=True))
        sides = [partial(_moved, build, region) for region in regions]
        return run(sides, lambda values: _fitted(build, values, first, lengths))


class Step(NamedTuple):
    goes_on: SSAValue
    carried: Values
    stacked: Values


def loop(
    build: PositionalBuilder,
    most: Integer | None,
    starts: SSAValue,
    carried: Values,
    body: Callable[[SSAValue, Values], Step],
) -> Values:
    """At most so many steps of `body(step, carried)`. Gives the last carried values, and then the stacks."""
    return _Loop(build, most, starts, carried, [], lambda step, state, _: body(step, state)).run()


def scan(
    build: PositionalBuilder,
    count: Length,
    carried: Values,
    read: Values,
    body: Callable[[SSAValue, Values, Values], Step],
) -> Values:
    """A loop whose body also takes one slice of each that is read, along its first axis."""
    return _Loop(build, count, build.named.scalar(True, BOOL), carried, read, body).run()


class _Loop:
    """Its state is the carried values, padded where their lengths change, and then those lengths."""

    def __init__(
        self,
        build: PositionalBuilder,
        most: Integer | None,
        starts: SSAValue,
        first: Values,
        read: Values,
        body: Callable[[SSAValue, Values, Values], Step],
    ) -> None:
        self.build, self.evaluator, self.most, self.starts = build, build.evaluator, most, starts
        self.first, self.body, self.types = first, body, [type_of(x) for x in first]
        self.read = read
        self.changing: list[Place] = []
        while found := self._rehearse():
            self.changing += found
        self.unsettled = [
            (k, axis)
            for k, type in enumerate(self.stacks)
            for axis, length in enumerate(type.shape)
            if not self.evaluator.is_in_scope(length)
        ]

    def _rehearse(self) -> list[Place]:
        """Learn what a step gives. Returns more axes whose lengths it changes."""

        def step(arguments: Values) -> Values:
            result = self._step(arguments[0], arguments[1:])
            goes_on = self.evaluator.value_of(result.goes_on)
            self.is_counted = self.most is not None and goes_on is not None and bool(goes_on)
            return [*result.carried, *result.stacked]

        number = TensorType.of({}, I64)
        types = rehearse(self.build, [number, *self.types, *[number] * len(self.changing)], step)
        carried, self.stacks = types[: len(self.first)], types[len(self.first) :]
        _check_kinds(self.types, carried, "the step", self.starts)
        return [
            (k, axis)
            for k, (before, after) in enumerate(zip(self.types, carried, strict=True))
            for axis, length in enumerate(before.shape)
            if length != after.shape[axis] and (k, axis) not in self.changing
        ]

    def _step(self, step: SSAValue, state: Values) -> Step:
        return self.body(step, self._opened(state), [self.build.gather(x, [step], 0) for x in self.read])

    def _opened(self, state: Values) -> list[SSAValue]:
        carried = list(state[: len(self.first)])
        for (k, axis), length in zip(self.changing, state[len(self.first) :], strict=True):
            carried[k] = self.build.named.slice(
                carried[k], self.types[k].names[axis], 0, self.evaluator.length(length)
            )
        return carried

    def _closed(self, values: Values, room: Sequence[Length]) -> list[SSAValue]:
        carried = [self.build.rename(x, type.names) for x, type in zip(values, self.types, strict=True)]
        for (k, axis), length in zip(self.changing, room, strict=True):
            carried[k] = self.build.named.place(carried[k], self.types[k].names[axis], 0, length)
        return [*carried, *_lengths_at(self.build, values, self.changing)]

    def run(self) -> Values:
        known, room, lengths = self.evaluator, [], []
        if not (self.is_counted or self.stacks or self.changing):
            return self._while([])[1:]
        if self.is_counted and self.most is not None:
            steps = known.compute(
                "where", known.integers(self.starts)[0], known.compute("max", self.most, 0), 0
            )
        if not self.is_counted or self.changing or self.unsettled:
            counted, *rest = self._survey()
            steps = steps if self.is_counted else counted
            room, lengths = (
                [*map(known.length, part)]
                for part in (rest[: len(self.changing)], rest[len(self.changing) :])
            )
        return self._scan(
            shape_of(self.read[0])[0] if self.read else known.length(steps),
            room,
            dict(zip(self.unsettled, lengths, strict=True)),
        )

    def _scan(self, count: Length, room: Sequence[Length], lengths: dict[Place, Length]) -> Values:
        named = self.build.named
        steps = Axis(
            fresh_name(
                "step", {name for type in (*self.stacks, *map(type_of, self.read)) for name in type.names}
            ),
            count,
        )

        def step(state: Values, read: Values) -> Values:
            with self.evaluator.inside():
                result = self.body(read[0], self._opened(state), read[1:])
                return [
                    *self._closed(result.carried, room),
                    *_fitted(self.build, result.stacked, self.stacks, lengths),
                ]

        state = self._closed(self.first, room)
        read = [named.rename(x, {names_of(x)[0]: steps.name}) for x in self.read]
        results = named.scan(steps, state, [named.iota(steps, I64), *read], step)
        return [*self._opened(results[: len(state)]), *results[len(state) :]]

    def _while(self, room: Sequence[Length]) -> Values:
        """The number of steps, the last state, and the stacked values' lengths. It stops if room runs out."""
        named, f, count = self.build.named, self.build.apply, len(self.first) + len(self.changing)

        def allowed(goes_on: SSAValue, step: SSAValue, state: Values) -> SSAValue:
            if self.most is not None:
                goes_on = f("and", goes_on, f("less", step, self.evaluator.tensor(self.most)))
            for length, limit in zip(state[len(self.first) :], room, strict=True):
                goes_on = f("and", goes_on, f("less_equal", length, self.evaluator.tensor(limit)))
            return goes_on

        def step(arguments: Values) -> Values:
            with self.evaluator.inside():
                result = self._step(arguments[0], arguments[1 : 1 + count])
                following, state = f("add", arguments[0], 1), self._closed(result.carried, room)
                lengths = _lengths_at(self.build, result.stacked, self.unsettled)
                return [allowed(result.goes_on, following, state), following, *state, *lengths]

        zero, state = named.scalar(0, I64), self._closed(self.first, room)
        return named.while_loop(
            allowed(self.starts, zero, state), [zero, *state, *[zero] * len(self.unsettled)], step
        )

    def _survey(self) -> Values:
        """The number of steps, enough room for each length that changes, and the stacked values' lengths."""
        named, f, changing = self.build.named, self.build.apply, len(self.changing)

        def attempt(found: Values) -> Values:
            with self.evaluator.inside():
                room = found[1 : 1 + changing]
                steps, *rest = self._while([*map(self.evaluator.length, room)])
                needed, lengths = rest[len(self.first) :][:changing], rest[len(self.first) + changing :]
                is_short, more = named.scalar(False, BOOL), []
                for need, have in zip(needed, room, strict=True):
                    is_short = f("or", is_short, lacks := f("greater", need, have))
                    more.append(f("where", lacks, f("mul", need, 2), have))
                return [is_short, steps, *more, *lengths]

        if not changing:
            return attempt([])[1:]
        room = [f("max", length, LEAST_ROOM) for length in _lengths_at(self.build, self.first, self.changing)]
        zero = named.scalar(0, I64)
        return named.while_loop(
            named.scalar(True, BOOL), [zero, *room, *[zero] * len(self.unsettled)], attempt
        )
