"""Branches and loops whose values may change their lengths.

At the axes level, both sides of a branch have the same result types, and so do all the steps of a loop. A
model's need not. For such a model the branch or loop is emitted twice:

    lengths = shape-only run     # yields nothing but lengths, so all that they do not need is dead code
    measure the lengths          # they become data-dependent dimensions
    results = real run           # whose types use those dimensions

A loop pads each carried value that changes its length to a capacity, and carries the true length beside it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple, TypeAlias

from xdsl.ir import Region, SSAValue

from ngraph.dialects.attributes import Axis, fresh_name
from ngraph.dialects.operators import maximum, where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import TensorType, type_of
from ngraph.dialects.tensor_axes.control import yielded
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import Integer, Invalid, NeedsSpecialization, names_of, shape_of
from ngraph.support.dtypes import BOOL, I64

Values: TypeAlias = Sequence[SSAValue]
AxisIndex: TypeAlias = tuple[int, int]
"""The position of a value in a list, and the position of one of its axes."""

MIN_CAPACITY = 64
"""The first capacity for an axis that changes in a loop. On overflow it becomes twice the length needed."""


def _check_dtypes_and_ranks(
    types: Sequence[TensorType], other_types: Sequence[TensorType], cause: str, unknown: Integer
) -> None:
    """Check that two lists of types differ only in their lengths.

    Errors say that the difference depends on `cause`. Specializing on `unknown` may settle a rank.
    """
    for one, other in zip(types, other_types, strict=True):
        if one.dtype != other.dtype:
            raise Invalid(f"a result is {one.dtype} or {other.dtype}, depending on {cause}")
        if len(one.shape) != len(other.shape):
            message = f"a result has {len(one.shape)} or {len(other.shape)} axes, depending on {cause}"
            raise NeedsSpecialization(message, unknown)


def _lengths_by_axis(types: Sequence[TensorType]) -> dict[AxisIndex, Length]:
    return {(k, axis): length for k, type in enumerate(types) for axis, length in enumerate(type.shape)}


def _length_scalars(build: PositionalBuilder, values: Values, axes: Sequence[AxisIndex]) -> list[SSAValue]:
    """Return the lengths of some axes of some values, as i64 scalars."""
    return [build.evaluator.tensor(shape_of(values[k])[axis]) for k, axis in axes]


def _fit_to_types(
    build: PositionalBuilder, values: Values, types: Sequence[TensorType], measured: dict[AxisIndex, Length]
) -> list[SSAValue]:
    """Give some values the axis names and lengths of some types, except for the `measured` lengths."""
    fitted = []
    for k, (x, type) in enumerate(zip(values, types, strict=True)):
        shape = [measured.get((k, axis), length) for axis, length in enumerate(type.shape)]
        fitted.append(build.fit(build.rename(x, type.names), shape))
    return fitted


# Branches.


def _inline(build: PositionalBuilder, region: Region) -> Values:
    """Move a region's ops to the builder's insertion point, and return the values that it yields."""
    *ops, terminator = region.block.ops
    for op in ops:
        # Inserting an op gives it the builder's current location, so its own is put back.
        location = op.location
        build.named.insert_any(region.block.detach_op(op))
        op.location = location
    return list(terminator.operands)


def branch(
    build: PositionalBuilder, condition: SSAValue, then: Callable[[], Values], otherwise: Callable[[], Values]
) -> Values:
    """Emit a branch on a bool scalar, and return its results.

    Each side is translated once, and again only for a shape-only run, since nesting multiplies any repeats.
    """
    evaluator = build.evaluator

    def translate(side: Callable[[], Values], finish: Callable[[Values], Values] = list) -> Values:
        with evaluator.nested_scope(is_conditional=True):
            return finish(side())

    def draft(side: Callable[[], Values]) -> Region:
        return build.named.region([], lambda _: translate(side))

    def emit(sides: Sequence[Callable[[], Values]], finish: Callable[[Values], Values]) -> Values:
        return build.named.branch(condition, *(partial(translate, side, finish) for side in sides))

    with ExitStack() as cleanup:
        # Translate both sides into detached regions, to learn their result types.
        drafts: list[Region] = []
        for side, other_side, taken_when in ((then, otherwise, True), (otherwise, then, False)):
            try:
                region = draft(side)
            except Invalid as error:
                # These shapes may be meant for the other side alone, so fail only a call that takes this one.
                evaluator.check((build.expr(condition) != taken_when).value, str(error))
                return other_side()
            drafts.append(region)
            # A draft is never attached, so it must not remain a user of the outer values.
            cleanup.callback(region.drop_all_references)
        then_types, else_types = ([type_of(x) for x in yielded(region)] for region in drafts)
        _check_dtypes_and_ranks(then_types, else_types, "the branch", condition)

        else_lengths = _lengths_by_axis(else_types)
        # A length must be measured outside if the sides differ in it, or if it was measured inside one.
        unknown_axes = [
            axis
            for axis, length in _lengths_by_axis(then_types).items()
            if length != else_lengths[axis] or not evaluator.is_in_scope(length)
        ]
        measured: dict[AxisIndex, Length] = {}
        if unknown_axes:
            scalars = emit((then, otherwise), lambda results: _length_scalars(build, results, unknown_axes))
            measured = dict(zip(unknown_axes, map(evaluator.length, scalars), strict=True))

        sides = [partial(_inline, build, region) for region in drafts]
        return emit(sides, lambda results: _fit_to_types(build, results, then_types, measured))


# Loops.


class Step(NamedTuple):
    """The results of one step of a loop."""

    continues: SSAValue
    """Whether to take another step."""
    carried: Values
    stacked: Values
    """The values of which the loop returns every step's, stacked along a new first axis."""


def loop(
    build: PositionalBuilder,
    max_steps: Integer | None,
    starts: SSAValue,
    carried: Values,
    body: Callable[[SSAValue, Values], Step],
) -> Values:
    """Emit a loop over `body(step number, carried)`, and return the last carried values and then the stacks.

    `starts` is the condition for the first step. A `max_steps` of None is no limit.
    """
    return _Loop(build, max_steps, starts, carried, [], lambda number, state, _: body(number, state)).emit()


def scan(
    build: PositionalBuilder,
    count: Length,
    carried: Values,
    scanned: Values,
    body: Callable[[SSAValue, Values, Values], Step],
) -> Values:
    """Emit a `loop` of `count` steps, whose body also gets a slice along the first axis of each `scanned`."""
    return _Loop(build, count, build.named.scalar(True, BOOL), carried, scanned, body).emit()


def _infer_result_types(
    build: PositionalBuilder, argument_types: Sequence[TensorType], body: Callable[[Values], Values]
) -> list[TensorType]:
    """Return the types that a body yields, by translating it into a region that is then discarded."""
    with build.evaluator.nested_scope():
        region = build.named.region(argument_types, body)
    types = [type_of(x) for x in yielded(region)]
    region.drop_all_references()
    return types


class _WhileResults(NamedTuple):
    """The results of a loop that is emitted as an `axes.while`, which stacks nothing."""

    step_count: SSAValue
    state: Values
    stack_lengths: Values
    """The last step's length for each of `_Loop.unknown_stack_axes`."""


class _Loop:
    """The emitter of one loop.

    Its "state" is what the IR carries: the model's carried values, padded along `changing_axes`, and then the
    true length of each such axis.
    """

    def __init__(
        self,
        build: PositionalBuilder,
        max_steps: Integer | None,
        starts: SSAValue,
        initial: Values,
        scanned: Values,
        body: Callable[[SSAValue, Values, Values], Step],
    ) -> None:
        self.build = build
        self.evaluator = build.evaluator
        self.max_steps = max_steps
        self.starts = starts
        self.initial = initial
        self.scanned = scanned
        self.body = body
        self.carried_types = [type_of(x) for x in initial]

        self.always_continues = False
        """Whether the body's condition is the constant true."""
        self.stacked_types: list[TensorType] = []
        """The type of one step's part of each stack."""
        self.changing_axes: list[AxisIndex] = []
        """The axes of the carried values whose lengths differ from step to step."""
        # One axis that changes may make another change, so iterate to a fixed point.
        while newly_changing := self._infer_step():
            self.changing_axes += newly_changing
        self.unknown_stack_axes = [
            axis
            for axis, length in _lengths_by_axis(self.stacked_types).items()
            if not self.evaluator.is_in_scope(length)
        ]
        """The axes of the stacked values whose lengths are measured inside the body."""

    def _infer_step(self) -> list[AxisIndex]:
        """Set `always_continues` and `stacked_types`, and return any newly found changing axes."""

        def step(arguments: Values) -> Values:
            number, *state = arguments
            result = self._translate_step(number, state)
            continues = self.evaluator.value_of(result.continues)
            self.always_continues = continues is not None and bool(continues)
            return [*result.carried, *result.stacked]

        scalar = TensorType.of({}, I64)
        length_types = [scalar] * len(self.changing_axes)
        types = _infer_result_types(self.build, [scalar, *self.carried_types, *length_types], step)
        next_types = types[: len(self.initial)]
        self.stacked_types = types[len(self.initial) :]
        _check_dtypes_and_ranks(self.carried_types, next_types, "the step", self.starts)
        next_lengths = _lengths_by_axis(next_types)
        return [
            axis
            for axis, length in _lengths_by_axis(self.carried_types).items()
            if length != next_lengths[axis] and axis not in self.changing_axes
        ]

    def _translate_step(self, number: SSAValue, state: Values) -> Step:
        """Translate the body where no `axes.scan` slices the scanned values, so that gathers must."""
        carried = self._unpack(state)
        slices = [self.build.gather(x, [number], 0) for x in self.scanned]
        return self.body(number, carried, slices)

    def _true_lengths(self, state: Values) -> Values:
        return state[len(self.initial) :]

    def _pack(self, carried: Values, capacities: Sequence[Length]) -> list[SSAValue]:
        """Return the state for some carried values, with each changing axis padded or cut to its capacity."""
        padded = [
            self.build.rename(x, type.names) for x, type in zip(carried, self.carried_types, strict=True)
        ]
        for (k, axis), capacity in zip(self.changing_axes, capacities, strict=True):
            name = self.carried_types[k].names[axis]
            padded[k] = self.build.named.embed(padded[k], name, 0, capacity)
        return [*padded, *_length_scalars(self.build, carried, self.changing_axes)]

    def _unpack(self, state: Values) -> list[SSAValue]:
        """Return the carried values in a state, without their padding."""
        carried = list(state[: len(self.initial)])
        for (k, axis), length in zip(self.changing_axes, self._true_lengths(state), strict=True):
            name = self.carried_types[k].names[axis]
            carried[k] = self.build.named.slice(carried[k], name, 0, self.evaluator.length(length))
        return carried

    def emit(self) -> Values:
        """Emit the loop, and return the last carried values and then the stacks.

        A scan needs its step count and all its lengths in advance, and a shape-only run finds any that are
        unknown. If the count is unknown but nothing is stacked or changes its length, one `axes.while` does.
        """
        evaluator = self.evaluator
        step_count: Integer | None = None
        # A loop that never stops early takes all its steps, or none if its first condition is false.
        if self.always_continues and self.max_steps is not None:
            starts = evaluator.expr(evaluator.integers(self.starts)[0])
            step_count = where(starts, maximum(evaluator.expr(self.max_steps), 0), 0).value
        elif not self.stacked_types and not self.changing_axes:
            return self._emit_while([]).state

        capacities: list[Length] = []
        stack_lengths: list[Length] = []
        if step_count is None or self.changing_axes or self.unknown_stack_axes:
            steps_taken, *scalars = self._emit_shape_only_run()
            if step_count is None:
                step_count = steps_taken
            lengths = [evaluator.length(scalar) for scalar in scalars]
            capacities = lengths[: len(self.changing_axes)]
            stack_lengths = lengths[len(self.changing_axes) :]
        # A `scan` has one step for each slice, so its count is the length in the scanned value's type.
        count = shape_of(self.scanned[0])[0] if self.scanned else evaluator.length(step_count)
        return self._emit_scan(
            count, capacities, dict(zip(self.unknown_stack_axes, stack_lengths, strict=True))
        )

    def _emit_scan(
        self, count: Length, capacities: Sequence[Length], stack_lengths: dict[AxisIndex, Length]
    ) -> Values:
        """Emit the real run, and return the last carried values and then the stacks."""
        named = self.build.named
        types = [*self.stacked_types, *map(type_of, self.scanned)]
        taken_names = {name for type in types for name in type.names}
        steps = Axis(fresh_name("step", taken_names), count)

        def step(state: Values, read: Values) -> Values:
            number, *slices = read
            with self.evaluator.nested_scope():
                result = self.body(number, self._unpack(state), slices)
                next_state = self._pack(result.carried, capacities)
                stacked = _fit_to_types(self.build, result.stacked, self.stacked_types, stack_lengths)
                return [*next_state, *stacked]

        state = self._pack(self.initial, capacities)
        scanned = [named.rename(x, {names_of(x)[0]: steps.name}) for x in self.scanned]
        results = named.scan(steps, state, [named.iota(steps, I64), *scanned], step)
        return [*self._unpack(results[: len(state)]), *results[len(state) :]]

    def _emit_while(self, capacities: Sequence[Length]) -> _WhileResults:
        """Emit the loop as an `axes.while`, which also stops once a length exceeds its capacity."""
        build = self.build
        state_size = len(self.initial) + len(self.changing_axes)

        def condition(continues: SSAValue, number: SSAValue, state: Values) -> SSAValue:
            may_run = build.expr(continues)
            if self.max_steps is not None:
                may_run &= build.expr(number) < self.evaluator.tensor(self.max_steps)
            for length, capacity in zip(self._true_lengths(state), capacities, strict=True):
                may_run &= build.expr(length) <= self.evaluator.tensor(capacity)
            return may_run.value

        def step(arguments: Values) -> Values:
            number, *rest = arguments
            with self.evaluator.nested_scope():
                result = self._translate_step(number, rest[:state_size])
                next_number = (build.expr(number) + 1).value
                state = self._pack(result.carried, capacities)
                stack_lengths = _length_scalars(build, result.stacked, self.unknown_stack_axes)
                return [condition(result.continues, next_number, state), next_number, *state, *stack_lengths]

        zero = build.named.scalar(0, I64)
        state = self._pack(self.initial, capacities)
        stack_lengths = [zero] * len(self.unknown_stack_axes)
        starts = condition(self.starts, zero, state)
        step_count, *rest = build.named.while_loop(starts, [zero, *state, *stack_lengths], step)
        return _WhileResults(step_count, rest[:state_size], rest[state_size:])

    def _emit_shape_only_run(self) -> Values:
        """Return scalars: the step count, a capacity for each changing axis, and each unknown stack length.

        The run is retried, with larger capacities, until no length exceeds its capacity.
        """
        build = self.build

        def attempt(capacities: Values) -> Values:
            """Return whether a capacity was exceeded, and then the scalars."""
            with self.evaluator.nested_scope():
                run = self._emit_while([self.evaluator.length(capacity) for capacity in capacities])
                any_overflow = build.expr(build.named.scalar(False, BOOL))
                new_capacities = []
                for needed, capacity in zip(self._true_lengths(run.state), capacities, strict=True):
                    overflows = build.expr(needed) > capacity
                    any_overflow |= overflows
                    new_capacities.append(where(overflows, build.expr(needed) * 2, capacity).value)
                return [any_overflow.value, run.step_count, *new_capacities, *run.stack_lengths]

        if not self.changing_axes:
            return attempt([])[1:]  # Nothing can overflow, so there is no retry, and the flag is dropped.
        lengths = _length_scalars(build, self.initial, self.changing_axes)
        capacities = [maximum(build.expr(length), MIN_CAPACITY).value for length in lengths]
        zero = build.named.scalar(0, I64)
        stack_lengths = [zero] * len(self.unknown_stack_axes)
        return build.named.while_loop(
            build.named.scalar(True, BOOL),
            [zero, *capacities, *stack_lengths],
            lambda previous: attempt(previous[1 : 1 + len(capacities)]),
        )
