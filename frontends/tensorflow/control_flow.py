"""Branches and loops that pass on lists and handles as well as tensors, and that write to resources.

The IR's branches and loops yield only tensors, and have no side effects. So a list leaves a body as its
stacked tensor, and each resource that a body writes becomes one more result:

    if p: v.assign(x)           v = branch(p, then: x, otherwise: v)

Which resources those are, and the shape of a list's items, show only while a body is translated. Each such
discovery starts the whole branch or loop again, until there is nothing new.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from xdsl.ir import Block, SSAValue

from ngraph.dialects.operators import minimum
from ngraph.dialects.symbolic.lengths import Length, names, product
from ngraph.dialects.tensor_axes import ElementwiseOp
from ngraph.frontends.positional import Integer, Invalid, control, dtype_of, shape_of
from ngraph.frontends.tensorflow.values import (
    ANY_VALUE,
    NO_VALUES,
    Opaque,
    PossibleValues,
    Resource,
    TensorList,
    Value,
    describe_kind,
)
from ngraph.support.dtypes import BOOL, kind_of

if TYPE_CHECKING:
    from ngraph.frontends.tensorflow.scope import Scope

Values: TypeAlias = Sequence[Value]
BranchBody: TypeAlias = "Callable[[Scope], Values]"
"""A function that translates one side of a branch in a given scope, and returns its results."""
LoopBody: TypeAlias = "Callable[[Scope, Values], Values]"
"""A function that translates a loop's body or condition in a given scope, from the loop's values."""

MAX_LOOP_DEPTH = 8
"""The deepest that loops may be nested. Each body is translated several times, so the work multiplies."""


class _Retry(Exception):
    """The signal that translating a body has revealed something new, so that its op must be built again."""


class _Packer:
    """The converter between the values that leave a body and the tensors that the IR yields for them.

    Each value has a slot: first the body's own results, and then the contents of the resources that it
    writes. A handle or an opaque constant has a slot but no tensor, and so must be the same every time.
    """

    def __init__(self, outer: Scope) -> None:
        """`outer` is the scope around the branch or loop."""
        self._outer = outer
        self._build = outer.build
        self._outer_dimensions = set(outer.build.evaluator.measured)
        """The data-dependent dimensions that were defined before the branch or loop."""
        self._written: dict[Resource, None] = {}
        """The outer scope's resources that some body writes, as an ordered set."""
        self._prototypes: dict[int, Value] = {}
        """The first value that was packed in each slot. All later ones must be of its kind."""
        self._item_shapes: dict[int, Sequence[Length]] = {}
        """The shape of the items of the list in each slot, once some body has shown it."""
        self._possible_values: dict[int, PossibleValues] = {}
        """The values that the items of the list in each slot may have, over all bodies."""

    def pack(self, scope: Scope, results: Values) -> list[SSAValue]:
        """Return the tensors for some results and a scope's resources, or raise `_Retry` on a discovery."""
        known_before = self._discoveries()
        # A loop's initial values are packed in the outer scope, whose earlier writes are not the body's. A
        # resource that the outer scope cannot see was made inside the body, and ends with it.
        if scope is not self._outer:
            self._written |= {resource: None for resource in scope.written if self._outer.can_see(resource)}
        values = scope.dereference_all(results)
        values += [scope.content(resource) for resource in self._written]
        for slot, value in enumerate(values):
            _check_same_kind(self._prototypes.setdefault(slot, value), value)
            if isinstance(value, TensorList):
                self._record_list(slot, value)
        if self._discoveries() != known_before:
            raise _Retry

        tensors = []
        for slot, value in enumerate(values):
            if isinstance(value, TensorList):
                tensors.append(value.stacked_or_zeros(self._build, self._item_shapes.get(slot, ())))
            elif isinstance(value, SSAValue):
                tensors.append(value)
        return tensors

    def unpack(self, scope: Scope, tensors: Sequence[SSAValue]) -> list[Value]:
        """Undo `pack`: write the resources' contents to a scope, and return the other values."""
        remaining = iter(tensors)
        values: list[Value] = []
        for slot, prototype in sorted(self._prototypes.items()):
            if isinstance(prototype, SSAValue):
                values.append(next(remaining))
            elif isinstance(prototype, TensorList):
                items = prototype.holding(next(remaining), self._possible_values[slot])
                # If the items' shape is still unknown, the tensor has only carried their count.
                values.append(items if slot in self._item_shapes else replace(items, stacked=None))
            else:
                values.append(prototype)

        result_count = len(values) - len(self._written)
        for resource, content in zip(self._written, values[result_count:], strict=True):
            assert isinstance(content, SSAValue | TensorList)
            scope.write(resource, content)
        return values[:result_count]

    def is_defined_outside(self, length: Length) -> bool:
        """Tell whether a length uses no data-dependent dimension that is defined inside a body."""
        data_dependent = names(length) & self._build.evaluator.measured
        return data_dependent <= self._outer_dimensions

    def _discoveries(self) -> object:
        """Return a snapshot of all that has been learned about the bodies, to compare with another."""
        return len(self._written), len(self._item_shapes), dict(self._possible_values)

    def _record_list(self, slot: int, items: TensorList) -> None:
        """Note what a list shows of the shape and the values of its slot's items."""
        if items.stacked is not None and slot not in self._item_shapes:
            item_shape = shape_of(items.stacked)[1:]
            if not all(map(self.is_defined_outside, item_shape)):
                raise Invalid("the items of a list must have one shape, but it is computed in the body")
            self._item_shapes[slot] = item_shape

        # A loop pushes its tensors' shapes onto lists, for its gradient to pop. A pop can give such a vector
        # as symbolic lengths only if all the items are the same one, and it has a meaning outside the body.
        possible = items.possible_values | self._possible_values.get(slot, NO_VALUES)
        lengths = [length for vector in possible if vector is not None for length in vector]
        is_useful = len(possible) <= 1 and all(map(self.is_defined_outside, lengths))
        self._possible_values[slot] = possible if is_useful else ANY_VALUE


def _check_same_kind(prototype: Value, value: Value) -> None:
    """Refuse two values that cannot share a slot."""
    if describe_kind(prototype) != describe_kind(value):
        raise Invalid(
            f"a result is sometimes {describe_kind(prototype)}, and sometimes {describe_kind(value)}"
        )
    if isinstance(prototype, Resource | Opaque) and prototype != value:
        raise Invalid("it cannot choose between handles while it runs")


def as_condition(scope: Scope, value: Value) -> SSAValue:
    """Return a value as a bool scalar. The false values are a scalar 0 and an empty tensor."""
    build = scope.build
    x = scope.dereference(value)
    if not isinstance(x, SSAValue):
        raise Invalid(f"a condition cannot be {describe_kind(x)}")
    if shape_of(x):
        # As in TensorFlow, a tensor that is not a scalar is true if it has any elements, whatever they are.
        x = build.evaluator.tensor(product(shape_of(x)))
    return build.named.cast(x, BOOL)


# Branches.


def branch(scope: Scope, predicate: Value, then: BranchBody, otherwise: BranchBody) -> Values:
    """Emit a branch, and return its results. If the predicate is constant, only one side is translated."""
    condition = as_condition(scope, predicate)
    constant = scope.build.evaluator.value_of(condition)
    if constant is not None:
        taken = then if constant else otherwise
        return scope.dereference_all(taken(scope))

    packer = _Packer(scope)
    result_counts: set[int] = set()

    def translate(side: BranchBody) -> list[SSAValue]:
        inner = scope.for_body()
        results = side(inner)
        result_counts.add(len(results))
        if len(result_counts) > 1:
            raise Invalid(f"one branch gives {min(result_counts)} values, and another {max(result_counts)}")
        return packer.pack(inner, results)

    while True:
        with suppress(_Retry):
            tensors = control.branch(
                scope.build, condition, lambda: translate(then), lambda: translate(otherwise)
            )
            return packer.unpack(scope, tensors)


# Loops.


def loop(
    scope: Scope, initial: Values, condition: LoopBody, body: LoopBody, invariant: Collection[int] = ()
) -> Values:
    """Emit a while loop, and return its last values.

    `invariant` has the positions of the values that the body leaves unchanged. Those are not carried, so a
    constant among them stays known to the partial evaluator.
    """
    # The scope has one step number for each loop around it.
    if len(scope.step_numbers) == MAX_LOOP_DEPTH:
        raise Invalid(f"loops are nested over {MAX_LOOP_DEPTH} deep, the limit")
    return _Loop(scope, initial, condition, body, invariant).emit()


class _Counter(NamedTuple):
    """An induction variable that rises by 1 at each step, and ends the loop when it reaches a limit."""

    position: int
    """The counter's position among the loop's values."""
    limit: Integer


class _Loop:
    """The emitter of one while loop.

    If the condition only compares counters with loop-invariant limits, the trip count is computed beforehand.
    The loop then becomes a scan, which autodiff can go through.
    """

    def __init__(
        self, scope: Scope, initial: Values, condition: LoopBody, body: LoopBody, invariant: Collection[int]
    ) -> None:
        self._scope = scope
        self._build = scope.build
        self._condition = condition
        self._body = body
        self._packer = _Packer(scope)
        self._initial = scope.dereference_all(initial)
        self._carried_positions = [i for i in range(len(initial)) if i not in invariant]
        self._counters: list[_Counter] = []
        """The counters that make up the whole condition. It is empty unless a step has shown that they do."""

    def emit(self) -> Values:
        starts = self._translate_condition(self._scope, self._initial)
        while True:
            with suppress(_Retry):
                trip_count = self._trip_count()
                carried = self._pack(self._scope, self._initial)
                last = control.loop(self._build, trip_count, starts, carried, self._translate_step)
                return self._unpack(self._scope, last)

    def _pack(self, scope: Scope, values: Values) -> list[SSAValue]:
        """Return the tensors to carry, given all the loop's values."""
        return self._packer.pack(scope, [values[i] for i in self._carried_positions])

    def _unpack(self, scope: Scope, tensors: Sequence[SSAValue]) -> list[Value]:
        """Return all the loop's values, given the carried tensors."""
        values = list(self._initial)
        for position, value in zip(self._carried_positions, self._packer.unpack(scope, tensors), strict=True):
            values[position] = value
        return values

    def _translate_condition(self, scope: Scope, values: Values) -> SSAValue:
        results = self._condition(scope, values)
        if len(results) != 1:
            raise Invalid("its condition must give one value")
        return as_condition(scope, results[0])

    def _translate_step(self, step_number: SSAValue, carried: Sequence[SSAValue]) -> control.Step:
        """Translate the body, and then the condition for the next step."""
        inner = self._scope.for_body(step_number)
        before = self._unpack(inner, carried)
        after = inner.dereference_all(self._body(inner, before))
        if len(after) != len(before):
            raise Invalid(f"its body must give {len(before)} values, but gives {len(after)}")
        continues = self._translate_condition(inner, after)
        next_carried = self._pack(inner, after)

        if self._counters:  # The trip count ends the loop.
            return control.Step(
                continues=self._build.named.scalar(True, BOOL), carried=next_carried, stacked=[]
            )
        # Finding counters is a discovery too: the loop is built again, with a trip count.
        self._counters = self._match_counters(continues, before, after)
        if self._counters:
            raise _Retry
        return control.Step(continues, next_carried, stacked=[])

    # Counted loops.

    def _trip_count(self) -> Integer | None:
        """Return the number of steps until the first counter reaches its limit, or None without counters."""
        if not self._counters:
            return None
        evaluator = self._build.evaluator
        distances = [
            evaluator.expr(counter.limit) - self._as_integer(self._initial[counter.position])
            for counter in self._counters
        ]
        return reduce(minimum, distances).value

    def _as_integer(self, scalar: Value) -> Integer:
        assert isinstance(scalar, SSAValue)
        return self._build.evaluator.integers(scalar)[0]

    def _match_counters(self, condition: SSAValue, before: Values, after: Values) -> list[_Counter]:
        """Return the counters of a condition of the form `i < n and j < m`, or none if it has another form.

        `before` and `after` are the loop's values on entering and on leaving a step.
        """
        if terms := _scalar_operands(condition, "and"):
            left, right = (self._match_counters(term, before, after) for term in terms)
            return left + right if left and right else []
        counter = self._match_counter(condition, before, after)
        return [] if counter is None else [counter]

    def _match_counter(self, condition: SSAValue, before: Values, after: Values) -> _Counter | None:
        """Return the counter of a condition `i + 1 < limit`, where `i + 1` is the next i, or else None."""
        compared = _scalar_operands(condition, "less")
        if not compared:
            return None
        incremented, limit = compared
        if kind_of(dtype_of(incremented)) != "i" or incremented not in after:
            return None
        position = after.index(incremented)

        added = _scalar_operands(incremented, "add")
        if not added:
            return None
        previous, stride = added
        if previous is not before[position] or self._build.evaluator.value_of(stride) != 1:
            return None

        # The limit must be loop-invariant: either a length from outside the body, or a tensor from there.
        length = self._as_integer(limit)
        if not isinstance(length, SSAValue) and self._packer.is_defined_outside(length):
            return _Counter(position, length)
        # `incremented` is computed in the body, so a tensor that it can see in another block is from outside.
        if _block_of(limit) is not _block_of(incremented):
            return _Counter(position, limit)
        return None


def _scalar_operands(x: SSAValue, function: str) -> Sequence[SSAValue]:
    """Return the operands of x's op, if x is a scalar made by that elementwise function, or else none."""
    op = x.owner
    if not shape_of(x) and isinstance(op, ElementwiseOp) and op.function == function:
        return op.operands
    return ()


def _block_of(x: SSAValue) -> Block | None:
    return x.owner if isinstance(x.owner, Block) else x.owner.parent
