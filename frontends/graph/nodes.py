"""The nodes of a graph, and what each does when the graph is captured."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextvars import ContextVar
from itertools import count
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from ordered_set import OrderedSet
from xdsl.ir import SSAValue

import ngraph as ng
from ngraph.dialects.tensors import MAX_RANK
from ngraph.frontends.graph import metadata
from ngraph.frontends.graph.axes import Axes
from ngraph.frontends.graph.locations import here, user_error
from ngraph.support.dtypes import F32, DType
from ngraph.support.properties import cached_property

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture

Steps: TypeAlias = Generator["Op", Any, Any]
"""Yields each op that is to run, is sent its value, and returns a value. So capture needs no recursion."""

Emit: TypeAlias = Callable[..., SSAValue]
"""Called with an `AxesBuilder` and the values of an op's arguments."""

open_bodies: ContextVar[tuple[Any, ...]] = ContextVar("open_bodies", default=())
"""The bodies of loops and branches that are being built, outermost first."""

_numbers = count()
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")


def _operator(name: str, swapped: bool = False) -> Callable[..., Op]:
    def method(self: Op, *others: Any) -> Op:
        function: Callable[..., Op] = getattr(ng, name)
        return function(*others, self) if swapped else function(self, *others)

    return method


def _equality(for_equality: bool) -> Callable[[Op, object], Any]:
    def method(self: Op, other: object) -> Any:
        from ngraph.frontends.graph.equality import compared  # That module builds on this one.

        return compared(self, other, for_equality)

    return method


class Shape(tuple[int | None, ...]):
    """An op's lengths. It also answers for the op's axes, which is what `shape` is in Nervana Graph."""

    axes: Axes

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "axes"), name)

    def __eq__(self, other: object) -> bool:
        return self.axes == other if isinstance(other, Axes) else super().__eq__(other)

    __hash__ = tuple.__hash__


class Op:
    """A value in a graph, or a step that has none, such as an assignment.

    `==` and `!=` compare elements. To `in`, to a dict and to `if`, an op equals no other op but itself.
    """

    _has_value = True
    _is_leaf = False
    _truth: bool | None = None
    """What Python takes it for, if it is `==` or `!=` of two ops."""
    _inner: Sequence[Op] = ()
    """What the bodies of a loop or a branch return."""

    def __init__(self, kind: str, args: Sequence[Op], axes: Axes, dtype: DType) -> None:
        if len(axes) > MAX_RANK:
            raise user_error(f"a tensor has at most {MAX_RANK} axes, but this {kind} has {len(axes)}")
        self._kind, self._number, self._place = kind, next(_numbers), here()
        self.name = f"{kind}_{self._number}"
        self.args, self.axes, self.dtype = tuple(args), axes, dtype
        self.metadata: dict[str, Any] = dict(metadata.current.get({}))
        bodies = open_bodies.get()
        self._body = bodies[-1] if bodies and not self._is_leaf else None
        for arg in self.args:
            arg._check_visible()

    def _check_visible(self) -> None:
        if self._body is not None and self._body not in open_bodies.get():
            raise user_error(
                f"{self._described()} was made inside the body of a loop or a branch; "
                "return it from that body to use it outside"
            )

    def named(self, name: str) -> Self:
        """Rename it, and return it."""
        self.name = name
        return self

    @property
    def _is_named(self) -> bool:
        return self.name != f"{self._kind}_{self._number}"

    @property
    def shape(self) -> Shape:
        """The lengths of its axes, as a tuple that also has the members of `Axes`."""
        shape = Shape(self.axes.lengths)
        shape.axes = self.axes
        return shape

    @cached_property
    def one(self) -> Op:
        """A scalar 1, the same op each time."""
        return ng.constant(1, dtype=self.dtype if self._has_value else F32)

    def variables(self) -> OrderedSet[Op]:
        """The trainable variables that it depends on, in the order in which they were made."""
        return self._leaves("variable")

    def placeholders(self) -> OrderedSet[Op]:
        """The placeholders that it depends on, in the order in which they were made."""
        return self._leaves("placeholder")

    def _leaves(self, kind: str) -> OrderedSet[Op]:
        return OrderedSet(
            sorted((op for op in reachable([self]) if op._kind == kind), key=lambda op: op._number)
        )

    def _steps(self, capture: Capture) -> Steps:
        raise NotImplementedError

    def _described(self) -> str:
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
        """Whether it is made of comparisons and constants alone, as `ng.max(x > 0)` is."""
        behind = reachable([self], lambda op: op._kind not in _COMPARISONS)
        sources = {op._kind for op in behind if op._kind in _COMPARISONS or not op.args} - {"constant"}
        return bool(sources) and sources <= set(_COMPARISONS)

    def __getitem__(self, item: Any) -> Op:
        return ng.tensor_slice(self, item if isinstance(item, tuple) else [item])

    def __pos__(self) -> Op:
        return self

    __iter__ = None
    __array_ufunc__ = None  # So that NumPy's operators leave the work to ours.
    __neg__, __abs__ = _operator("negative"), _operator("absolute")
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floordivide"), _operator("floordivide", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _equality(True), _equality(False)
    __hash__ = object.__hash__


def reachable(
    roots: Iterable[Op], enter: Callable[[Op], bool] = lambda op: True, into_bodies: bool = False
) -> Iterator[Op]:
    """Each op that the roots depend on, once, looking behind only those that `enter` allows."""
    seen: set[Op] = set()
    pending = list(roots)[::-1]
    while pending:
        if (op := pending.pop()) not in seen:
            seen.add(op)
            yield op
            pending += op.args[::-1] if enter(op) else ()
            pending += op._inner if into_bodies else ()


def run_all(ops: Iterable[Op]) -> Steps:
    values = []
    for op in ops:
        values.append((yield op))
    return values


class Computed(Op):
    """An op whose value is a function of its arguments' values."""

    def __init__(self, kind: str, args: Sequence[Op], axes: Axes, dtype: DType, emit: Emit) -> None:
        super().__init__(kind, args, axes, dtype)
        self._emit = emit

    def _steps(self, capture: Capture) -> Steps:
        values = yield from run_all(self.args)
        build = capture.builder_for(self)
        return build.reorder(self._emit(build, *values), self.axes.names)
