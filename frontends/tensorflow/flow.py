"""Branches and loops that pass on lists and handles as well as tensors, and that write to state."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, TypeAlias

from xdsl.ir import Block, SSAValue

from ngraph.dialects.operators import minimum
from ngraph.dialects.symbolic.lengths import Length, names, product
from ngraph.dialects.tensor_axes import ElementwiseOp
from ngraph.frontends.positional import Integer, Invalid, PositionalBuilder, control, dtype_of, shape_of
from ngraph.frontends.tensorflow.values import UNKNOWN, Items, Opaque, Resource, Value, Vectors, described
from ngraph.support.dtypes import BOOL, kind_of

if TYPE_CHECKING:
    from ngraph.frontends.tensorflow.scope import Scope

Values: TypeAlias = Sequence[Value]
MAX_LOOPS = 8
"""Within one another. A body is translated several times, so the work multiplies."""


class _Learned(Exception):
    """More must cross than was thought, so the branch or loop is built again."""


class _Crossing:
    """What leaves a body, as tensors: some values, then the contents of the resources that it writes.

    Which those are, and the shapes of lists' items, come to light only as the body is translated.
    """

    def __init__(self, outer: Scope) -> None:
        self._outer, self._build = outer, outer.build
        self._measured = set(outer.build.evaluator.measured)
        self._resources: dict[Resource, None] = {}
        self._shapes: dict[int, Sequence[Length]] = {}
        self._vectors: dict[int, Vectors] = {}
        self._models: dict[int, Value] = {}

    def pack(self, scope: Scope, values: Values) -> list[SSAValue]:
        before = len(self._resources), len(self._shapes), dict(self._vectors)
        if scope is not self._outer:
            self._resources |= dict.fromkeys(filter(self._outer.has, scope.written))
        values = [*map(scope.read_through, values), *map(scope.content, self._resources)]
        for slot, value in enumerate(values):
            self._check(self._models.setdefault(slot, value), value)
            if isinstance(value, Items):
                self._learn(slot, value)
        if before != (len(self._resources), len(self._shapes), self._vectors):
            raise _Learned
        return [
            value.tensor(self._build, self._shapes.get(slot, ())) if isinstance(value, Items) else value
            for slot, value in enumerate(values)
            if isinstance(value, SSAValue | Items)
        ]

    def _learn(self, slot: int, items: Items) -> None:
        if items.stacked and slot not in self._shapes:
            if not all(map(self.is_outside, shape := shape_of(items.stacked)[1:])):
                raise Invalid("the items of a list must have one shape, but it is computed in the body")
            self._shapes[slot] = shape
        vectors = items.vectors.union(self._vectors.get(slot, ()))
        is_known = len(vectors) < 2 and all(self.is_outside(n) for vector in vectors for n in vector or ())
        self._vectors[slot] = vectors if is_known else UNKNOWN

    def is_outside(self, length: Length) -> bool:
        return names(length) & self._build.evaluator.measured <= self._measured

    @staticmethod
    def _check(model: Value, value: Value) -> None:
        if described(model) != described(value):
            raise Invalid(f"a result is sometimes {described(model)}, and sometimes {described(value)}")
        if isinstance(model, Resource | Opaque) and model != value:
            raise Invalid("it cannot choose between handles while it runs")

    def unpack(self, scope: Scope, tensors: Sequence[SSAValue]) -> list[Value]:
        given = iter(tensors)

        def restored(slot: int, model: Value) -> Value:
            if not isinstance(model, Items):
                return next(given) if isinstance(model, SSAValue) else model
            items = model.holding(next(given), self._vectors[slot])
            return items if slot in self._shapes else replace(items, stacked=None)

        values = [restored(slot, model) for slot, model in sorted(self._models.items())]
        count = len(values) - len(self._resources)
        for resource, content in zip(self._resources, values[count:], strict=True):
            assert isinstance(content, SSAValue | Items)
            scope.write(resource, content)
        return values[:count]


def truth(scope: Scope, value: Value) -> SSAValue:
    """A scalar is true unless it is 0, and any other tensor unless it is empty."""
    if not isinstance(value := scope.read_through(value), SSAValue):
        raise Invalid(f"a condition cannot be {described(value)}")
    build = scope.build
    return build.named.cast(
        build.evaluator.tensor(product(shape_of(value))) if shape_of(value) else value, BOOL
    )


def branch(
    scope: Scope, predicate: Value, then: Callable[[Scope], Values], otherwise: Callable[[Scope], Values]
) -> Values:
    condition, crossing, counts = truth(scope, predicate), _Crossing(scope), set[int]()

    def side(body: Callable[[Scope], Values]) -> list[SSAValue]:
        counts.add(len(values := body(inner := scope.inside())))
        if len(counts) > 1:
            raise Invalid(f"one branch gives {min(counts)} values, and another {max(counts)}")
        return crossing.pack(inner, values)

    if (known := scope.build.evaluator.value_of(condition)) is not None:
        return [*map(scope.read_through, (then if known else otherwise)(scope))]
    while True:
        with suppress(_Learned):
            tensors = control.branch(scope.build, condition, lambda: side(then), lambda: side(otherwise))
            return crossing.unpack(scope, tensors)


def loop(
    scope: Scope,
    first: Values,
    condition: Callable[[Scope, Values], Values],
    body: Callable[[Scope, Values], Values],
    fixed: Collection[int] = (),
) -> Values:
    """The values at the `fixed` positions never change. They are not carried, and so stay known."""
    if len(scope.steps) == MAX_LOOPS:
        raise Invalid(f"loops are nested over {MAX_LOOPS} deep, the limit")
    build, crossing = scope.build, _Crossing(scope)
    first = [*map(scope.read_through, first)]
    moving = [i for i in range(len(first)) if i not in fixed]
    limits: list[tuple[int, Integer]] = []

    def goes_on(scope: Scope, values: Values) -> SSAValue:
        if len(results := condition(scope, values)) != 1:
            raise Invalid("its condition must give one value")
        return truth(scope, results[0])

    def whole(moved: Values) -> list[Value]:
        found = dict(zip(moving, moved, strict=True))
        return [found.get(i, value) for i, value in enumerate(first)]

    def step(number: SSAValue, carried: Sequence[SSAValue]) -> control.Step:
        inner = scope.inside(number)
        before = whole(crossing.unpack(inner, carried))
        if len(after := [*map(inner.read_through, body(inner, before))]) != len(first):
            raise Invalid(f"its body must give {len(first)} values, but gives {len(after)}")
        again = goes_on(inner, after)
        packed = crossing.pack(inner, [after[i] for i in moving])
        if not limits and (found := _limits(build, crossing, again, before, after)):
            limits.extend(found)
            raise _Learned
        return control.Step(build.named.scalar(True, BOOL) if limits else again, packed, [])

    starts = goes_on(scope, first)
    while True:
        with suppress(_Learned):
            counts = [build.evaluator.expr(limit) - _number(build, first[i]) for i, limit in limits]
            count = reduce(minimum, counts).value if counts else None
            packed = crossing.pack(scope, [first[i] for i in moving])
            return whole(crossing.unpack(scope, control.loop(build, count, starts, packed, step)))


def _number(build: PositionalBuilder, x: Value) -> Integer:
    assert isinstance(x, SSAValue)
    return build.evaluator.integers(x)[0]


def _operands(x: Value, function: str) -> Sequence[SSAValue]:
    """Those of the op that makes a scalar, if it applies that function."""
    op = x.owner if isinstance(x, SSAValue) and not shape_of(x) else None
    return op.operands if isinstance(op, ElementwiseOp) and op.function == function else ()


def _limits(
    build: PositionalBuilder, crossing: _Crossing, condition: SSAValue, before: Values, after: Values
) -> list[tuple[int, Integer]]:
    """If a loop goes on just while some counters are below limits: the position of each, and its limit.

    Such a loop becomes a scan, which has a gradient.
    """
    if parts := _operands(condition, "and"):
        found = [_limits(build, crossing, part, before, after) for part in parts]
        return [limit for each in found for limit in each] if all(found) else []
    counter, limit = _operands(condition, "less") or (None, None)
    if not (counter and limit) or kind_of(dtype_of(counter)) != "i" or counter not in after:
        return []
    start, stride = _operands(counter, "add") or (None, None)
    if (
        start is not before[position := after.index(counter)]
        or not stride
        or build.evaluator.value_of(stride) != 1
    ):
        return []
    if not isinstance(known := _number(build, limit), SSAValue) and crossing.is_outside(known):
        return [(position, known)]
    return [] if _block_of(limit) is _block_of(counter) else [(position, limit)]


def _block_of(x: SSAValue) -> Block | None:
    return x.owner if isinstance(x.owner, Block) else x.owner.parent
