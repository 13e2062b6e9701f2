"""`Op`, the node of a graph, and the protocol by which each node emits its IR when the graph is captured."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextvars import ContextVar
from importlib import import_module
from itertools import count
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from ordered_set import OrderedSet
from xdsl.ir import SSAValue

from ngraph.dialects.tensors import MAX_RANK
from ngraph.frontends.graph.axes import Axes
from ngraph.frontends.graph.locations import user_error, user_location
from ngraph.frontends.graph.metadata import current_metadata
from ngraph.support.dtypes import F32, DType
from ngraph.support.properties import cached_property

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture

Steps: TypeAlias = Generator["Op", Any, Any]
"""A coroutine that emits one op's IR. It yields each op that it needs, is sent that op's value, and returns
its own value. `Capture.evaluate` drives these from an explicit stack, so a deep graph needs no recursion."""

Emit: TypeAlias = Callable[..., SSAValue]
"""A function that builds an op's IR, given an `AxesBuilder` and the values of the op's arguments."""

open_bodies: ContextVar[tuple[Any, ...]] = ContextVar("open_bodies", default=())
"""The bodies of the loops and branches that are being built, outermost first."""

_numbers = count()
COMPARISONS = frozenset({"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"})
"""The kinds of op that compare their operands."""
SCHEDULE_STEP = "schedule_step"
"""The kind of the op that neon gives a learning-rate function."""
_TESTED_KINDS = COMPARISONS | {SCHEDULE_STEP}
VIEWS = ("cast_axes", "broadcast", "flatten", "unflatten", "slice", "gather", "value_of")
"""The kinds of op that only move their first operand's elements."""


# The modules that define ops are built on this one, so `Op`'s operators import them when they are called.


def _operator(name: str, module: str = "elementwise", reflected: bool = False) -> Callable[..., Op]:
    """Make a Python operator that calls the function of that name, in a module of this package."""

    def method(self: Op, *others: Any) -> Op:
        function: Callable[..., Op] = getattr(import_module(f"{__package__}.{module}"), name)
        return function(*others, self) if reflected else function(self, *others)

    return method


def _equality_operator(is_equal: bool) -> Callable[[Op, object], Any]:
    """Make the operator `==`, or else `!=`."""

    def method(self: Op, other: object) -> Any:
        from ngraph.frontends.graph.equality import compare

        return compare(self, other, is_equal)

    return method


class Shape(tuple[int | None, ...]):
    """A tuple of an op's lengths that also has the members of its `Axes`, as Nervana Graph's `shape` does."""

    axes: Axes

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "axes"), name)

    def __eq__(self, other: object) -> bool:
        return self.axes == other if isinstance(other, Axes) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class Op:
    """A node of a graph: a tensor's value, or a step that has no value, such as an assignment.

    Python's arithmetic, comparison and indexing operators make new ops. `==` and `!=` compare elements,
    but to `in`, to a dict and to `if`, an op equals no other op but itself. `@` is `dot`. `&`, `|` and `~`
    are logical on bools and comparisons, and bitwise on integers.
    """

    _has_value = True
    _gets_short_batches = False
    """Whether this is the placeholder of an iterator whose last batch is short."""
    _is_leaf = False
    """Whether the op is a constant or a writable tensor."""
    _truth: bool | None = None
    """The result of `bool(op)`, for an op that `==` or `!=` made from two ops. See `equality`."""
    _body_results: Sequence[Op] = ()
    """The ops that the bodies of a loop or a branch return."""

    def __init__(self, kind: str, args: Sequence[Op], axes: Axes, dtype: DType) -> None:
        if len(axes) > MAX_RANK:
            raise user_error(f"a tensor has at most {MAX_RANK} axes, but this {kind} has {len(axes)}")
        self._kind = kind
        """What the op does, such as "add" or "variable". It starts the default name, and tells ops apart."""
        self._number = next(_numbers)
        """The op's position in the order of creation, across the whole process."""
        self._place = user_location()
        """The line of the user's program that made the op."""
        self.name = f"{kind}_{self._number}"
        """The name that messages, checkpoints and saved files use. `named` sets it."""
        self.args = tuple(args)
        """The ops that this one takes as operands."""
        self.axes = axes
        """The axes of the op's value, in order."""
        self.dtype = dtype
        """The NumPy type of the elements."""
        self.metadata: dict[str, Any] = dict(current_metadata.get({}))
        """Notes on the op, which start as those of the enclosing `ng.metadata` blocks."""
        bodies = open_bodies.get()
        # A leaf belongs to no body, so one that is made inside a loop, as a weight is, can be used outside.
        self._body = bodies[-1] if bodies and not self._is_leaf else None
        """The body of the loop or branch that the op belongs to, or None at the top level."""
        for arg in self.args:
            arg._check_in_scope()

    def _check_in_scope(self) -> None:
        """Raise an error if the op belongs to a body that is no longer being built."""
        if self._body is not None and self._body not in open_bodies.get():
            raise user_error(
                f"{self._described()} was made inside the body of a loop or a branch; "
                "return it from that body to use it outside"
            )

    def named(self, name: str) -> Self:
        """Rename the op in place, and return it."""
        self.name = name
        return self

    @property
    def _is_named(self) -> bool:
        """Whether the op has a name other than its default one."""
        return self.name != f"{self._kind}_{self._number}"

    @property
    def shape(self) -> Shape:
        """The lengths of the op's axes, as a tuple that also has the members of `Axes`."""
        shape = Shape(self.axes.lengths)
        shape.axes = self.axes
        return shape

    @cached_property
    def one(self) -> Op:
        """A scalar constant 1 of this op's type. It is the same op each time."""
        from ngraph.frontends.graph.leaves import constant

        return constant(1, dtype=self.dtype if self._has_value else F32)

    def variables(self) -> OrderedSet[Op]:
        """Return the trainable variables that this op depends on, in the order in which they were made."""
        return self._dependencies_of_kind("variable")

    def placeholders(self) -> OrderedSet[Op]:
        """Return the placeholders that this op depends on, in the order in which they were made."""
        return self._dependencies_of_kind("placeholder")

    def _dependencies_of_kind(self, kind: str) -> OrderedSet[Op]:
        return OrderedSet(in_creation_order(op for op in reachable([self]) if op._kind == kind))

    def _steps(self, capture: Capture) -> Steps:
        """Emit this op's IR into a capture, as a coroutine that `Steps` describes."""
        raise NotImplementedError

    def _described(self) -> str:
        """Return the op's name and origin, as the subject of a sentence in an error message."""
        return f"'{self.name}', made at {self._place},"

    def __repr__(self) -> str:
        return f"<{self.name} {self.axes} {self.dtype}>" if self._has_value else f"<{self.name}>"

    def __bool__(self) -> bool:
        if self._truth is not None:
            return self._truth
        if self._is_condition:
            raise user_error("a comparison has no value until the graph runs; use ng.where or ng.cond")
        return True

    @property
    def _is_condition(self) -> bool:
        """Whether the op is computed from comparisons and constants alone, as `ng.max(x > 0)` is.

        `if` on such an op is surely meant to test its value, so `__bool__` refuses it rather than say True.
        A schedule's step counts as a comparison, so that `if step % 2` is refused too.
        """
        ops = reachable([self], enter=lambda op: op._kind not in _TESTED_KINDS)
        source_kinds = {op._kind for op in ops if op._kind in _TESTED_KINDS or not op.args}
        source_kinds.discard("constant")
        return bool(source_kinds) and source_kinds <= _TESTED_KINDS

    def __getitem__(self, item: Any) -> Op:
        from ngraph.frontends.graph.slices import tensor_slice

        return tensor_slice(self, item if isinstance(item, tuple) else [item])

    def __pos__(self) -> Op:
        return self

    __iter__ = None  # Otherwise Python would iterate by calling __getitem__.
    __array_ufunc__ = None  # This makes an array on the left defer to the reflected operator.
    __neg__ = _operator("negative")
    __abs__ = _operator("absolute")
    __add__ = _operator("add")
    __radd__ = _operator("add", reflected=True)
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", reflected=True)
    __mul__ = _operator("multiply")
    __rmul__ = _operator("multiply", reflected=True)
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", reflected=True)
    __floordiv__ = _operator("floordivide")
    __rfloordiv__ = _operator("floordivide", reflected=True)
    __mod__ = _operator("mod")
    __rmod__ = _operator("mod", reflected=True)
    __pow__ = _operator("power")
    __rpow__ = _operator("power", reflected=True)
    __matmul__ = _operator("dot", "reductions")
    __rmatmul__ = _operator("dot", "reductions", reflected=True)
    __and__ = _operator("and_", "logic")
    __rand__ = _operator("and_", "logic", reflected=True)
    __or__ = _operator("or_", "logic")
    __ror__ = _operator("or_", "logic", reflected=True)
    __invert__ = _operator("invert", "logic")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __eq__ = _equality_operator(is_equal=True)
    __ne__ = _equality_operator(is_equal=False)
    __hash__ = object.__hash__


def reachable(
    roots: Iterable[Op], enter: Callable[[Op], bool] = lambda op: True, into_bodies: bool = False
) -> Iterator[Op]:
    """Yield the roots and every op that they depend on, once each, depth first.

    An op's arguments are visited only if `enter` accepts the op. With `into_bodies`, the ops inside loops
    and branches are visited too.
    """
    seen: set[Op] = set()
    stack = list(roots)[::-1]
    while stack:
        op = stack.pop()
        if op in seen:
            continue
        seen.add(op)
        yield op
        if enter(op):
            stack.extend(reversed(op.args))
        if into_bodies:
            stack.extend(op._body_results)


def behind_views(x: Op) -> Op:
    """Return the op whose elements x only moves about, which is x itself if it is no view."""
    while x._kind in VIEWS:
        x = x.args[0]
    return x


def in_creation_order(ops: Iterable[Op]) -> list[Op]:
    return sorted(ops, key=lambda op: op._number)


def evaluate_all(ops: Iterable[Op]) -> Steps:
    """Evaluate ops in order, from inside an op's `_steps`, and return the list of their values."""
    values = []
    for op in ops:
        value = yield op
        values.append(value)
    return values


class Computed(Op):
    """An op whose value is a pure function of its arguments' values. `emit` builds that function's IR."""

    def __init__(self, kind: str, args: Sequence[Op], axes: Axes, dtype: DType, emit: Emit) -> None:
        super().__init__(kind, args, axes, dtype)
        self._emit = emit

    def _steps(self, capture: Capture) -> Steps:
        values = yield from evaluate_all(self.args)
        build = capture.builder_for(self)
        return build.reorder(self._emit(build, *values), self.axes.names)


class Result(Op):
    """One result of an op whose value is a list, such as a loop or a call of a model."""

    def __init__(self, source: Op, position: int, axes: Axes, dtype: DType) -> None:
        super().__init__(source._kind, [source], axes, dtype)
        self._position = position

    def _steps(self, capture: Capture) -> Steps:
        values = yield self.args[0]
        return values[self._position]
