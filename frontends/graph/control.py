"""Loops and branches that are compiled as such. Each body is a Python function, which is called once.

Wherever these take or give values, one op will do, or None, or tuples, lists and dicts of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis as TypedAxis
from ngraph.dialects.tensor_axes import derive_key, type_of
from ngraph.dialects.text.bounded_parser import MAX_NESTING
from ngraph.frontends.graph.axes import Axes, Axis
from ngraph.frontends.graph.checks import among, check_function, flag, merged, one_axis, unmatched
from ngraph.frontends.graph.elementwise import cast, weak_operand
from ngraph.frontends.graph.leaves import operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import conformed
from ngraph.frontends.graph.nodes import Op, Steps, open_bodies, reachable, run_all
from ngraph.frontends.graph.shapes import broadcast
from ngraph.frontends.graph.state import value_of
from ngraph.support.dtypes import BOOL, F32

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture

Values = Sequence[SSAValue]


def _leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict):
        return _leaves([tree[key] for key in sorted(tree, key=repr)])
    if isinstance(tree, tuple | list):
        return [leaf for branch in tree for leaf in _leaves(branch)]
    return [] if tree is None else [tree]


def _shaped_like(tree: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(tree, dict):
        filled = {key: _shaped_like(tree[key], leaves) for key in sorted(tree, key=repr)}
        return {key: filled[key] for key in tree}
    if isinstance(tree, tuple | list):
        branches = [_shaped_like(branch, leaves) for branch in tree]
        return getattr(tree, "_make", type(tree))(branches)
    return None if tree is None else next(leaves)


class Body:
    """What a Python function computes from stand-ins for its arguments."""

    def __init__(
        self, arguments: Sequence[tuple[Axes, Any]], function: Callable[[list[Op]], Sequence[Op]]
    ) -> None:
        if len(open_bodies.get()) >= MAX_NESTING:
            raise user_error(f"loops and branches nest at most {MAX_NESTING} deep")
        self.is_random = False
        outer = open_bodies.set((*open_bodies.get(), self))
        try:
            self.arguments = [Op("argument", (), axes, dtype) for axes, dtype in arguments]
            self.results = list(function(self.arguments))
            for result in self.results:
                result._check_visible()
        finally:
            open_bodies.reset(outer)
        self.outside = [
            op for op in reachable(self.results, lambda op: op._body is self) if op._body is not self
        ]
        """What it uses that was made outside it. That runs first, and once."""

    def run(self, capture: Capture, values: Values) -> Values:
        for argument, value in zip(self.arguments, values, strict=True):
            capture.mark_run(argument, capture.distinct(argument, value))
        return capture.evaluate(self.results)


class Control(Op):
    """Its value is a list, from which `Result` ops pick."""

    def __init__(
        self,
        kind: str,
        operands: Sequence[Op],
        bodies: Sequence[Body],
        emit: Callable[[Control, Capture, Values], Values],
    ) -> None:
        super().__init__(kind, [*operands, *(op for body in bodies for op in body.outside)], Axes(), F32)
        self._inner = [result for body in bodies for result in body.results]
        self._count, self._is_random, self._emit = len(operands), any(body.is_random for body in bodies), emit

    def _steps(self, capture: Capture) -> Steps:
        values = yield from run_all(self.args)
        return self._emit(self, capture, values[: self._count])

    def keys(self, capture: Capture) -> list[SSAValue]:
        """A key for the bodies to draw from, if they draw. A loop carries it, and changes it at each step."""
        return [capture.fresh_key(self)] if self._is_random else []

    def run(
        self, capture: Capture, body: Body, keys: Values, values: Values
    ) -> tuple[list[SSAValue], Values]:
        """The next step's key, and the body's results."""
        outer = capture.key
        capture.key = keys[0] if keys else outer
        results = body.run(capture, values)
        capture.key = outer
        build = capture.builder_for(self)
        return [derive_key(build, key, 0) for key in keys], results

    def results(self, kinds: Sequence[tuple[Axes, Any]]) -> Iterator[Op]:
        return (Result(self, position, *kind) for position, kind in enumerate(kinds))


class Result(Op):
    def __init__(self, source: Op, position: int, axes: Axes, dtype: Any) -> None:
        super().__init__(source._kind, [source], axes, dtype)
        self._position = position

    def _steps(self, capture: Capture) -> Steps:
        return (yield self.args[0])[self._position]


def _kinds(ops: Sequence[Op]) -> list[tuple[Axes, Any]]:
    return [(op.axes, op.dtype) for op in ops]


def _matching(what: str, tree: Any, model: Any, models: Sequence[Op]) -> list[Op]:
    """Values that are to stand in for others, broadcast to their axes."""
    values = _leaves(tree)
    if len(values) != len(models) or (
        isinstance(model, dict) and (not isinstance(tree, dict) or tree.keys() != model.keys())
    ):
        raise user_error(f"{what} must be like {model!r}, but is {tree!r}")
    matched = []
    for value, wanted in zip(values, models, strict=True):
        value = conformed(weak_operand(value, wanted.dtype), wanted.axes)
        given = {"expected": wanted, "found": value}
        if extra := merged("pass on", given) - wanted.axes:
            raise unmatched(
                f"{what} has the extra axis '{extra[0].name}'",
                given,
                "Rename it with ng.cast_axes, or give the other value that axis too.",
            )
        if value.dtype != wanted.dtype:
            raise user_error(
                f"{what} must be {wanted.dtype.name}, but is {value.dtype.name}; convert it with ng.cast"
            )
        matched.append(broadcast(value, wanted.axes))
    return matched


def _condition(value: Any) -> Op:
    condition = cast(value, BOOL)
    if condition.axes:
        raise unmatched(
            "a condition must be a scalar",
            {"condition": operand(value)},
            "Reduce it, or choose elementwise with ng.where.",
        )
    return condition


def scan(
    fn: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, axis: Axis, reverse: bool = False
) -> tuple[Any, Any]:
    """Loop along an axis: `carry, y = fn(carry, x)` for each slice x of `xs`, starting from `init`.

    Returns the last carry, and the ys stacked along the axis, which comes first. It is differentiable.
    """
    check_function(fn, "a scan's body", 2)
    reverse = flag(reverse, "reverse")
    carried, read = [operand(x) for x in _leaves(init)], [operand(x) for x in _leaves(xs)]
    along = merged(
        "scan",
        {"axis": Axes(one_axis(axis))}
        | {f"input {i}": among("scan along", x, axis) for i, x in enumerate(read)},
    )[0]
    outputs: list[Any] = []

    def step(arguments: list[Op]) -> list[Op]:
        given = iter(arguments)
        pair = fn(_shaped_like(init, given), _shaped_like(xs, given))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise user_error(
                "a scan's function must return a pair: the next carry, and this step's output or None"
            )
        outputs.append(pair[1])
        return [*_matching("the next carry", pair[0], init, carried), *map(operand, _leaves(pair[1]))]

    body = Body([*_kinds(carried), *((x.axes - along, x.dtype) for x in read)], step)
    stacks = [(along + y.axes, y.dtype) for y in body.results[len(carried) :]]

    def emit(op: Control, capture: Capture, values: Values) -> Values:
        keys, count = op.keys(capture), len(carried)

        def each(state: Values, slices: Values) -> Values:
            next_keys, results = op.run(capture, body, state[: len(keys)], [*state[len(keys) :], *slices])
            return [*next_keys, *results]

        steps = TypedAxis(
            along.name, type_of(values[count]).lengths[along.name] if read else along._resolved()
        )
        return capture.builder_for(op).scan(steps, [*keys, *values[:count]], values[count:], each, reverse)[
            len(keys) :
        ]

    results = Control("scan", [*carried, *read], [body], emit).results([*_kinds(carried), *stacks])
    return _shaped_like(init, results), _shaped_like(outputs[0], results)


def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: Any) -> Any:
    """`while cond_fn(state): state = body_fn(state)`, starting from `init`. It has no gradient."""
    check_function(cond_fn, "a loop's condition", 1)
    check_function(body_fn, "a loop's body", 1)
    carried = [value_of(x) for x in _leaves(init)]

    def step(arguments: list[Op]) -> list[Op]:
        state = _matching("the next state", body_fn(_shaped_like(init, iter(arguments))), init, carried)
        return [_condition(cond_fn(_shaped_like(init, iter(state)))), *state]

    first, body = _condition(cond_fn(_shaped_like(init, iter(carried)))), Body(_kinds(carried), step)

    def emit(op: Control, capture: Capture, values: Values) -> Values:
        keys = op.keys(capture)

        def each(state: Values) -> Values:
            next_keys, (condition, *results) = op.run(capture, body, state[: len(keys)], state[len(keys) :])
            return [condition, *next_keys, *results]

        return capture.builder_for(op).while_loop(values[0], [*keys, *values[1:]], each)[len(keys) :]

    return _shaped_like(init, Control("while_loop", [first, *carried], [body], emit).results(_kinds(carried)))


def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any) -> Any:
    """`true_fn(*operands) if pred else false_fn(*operands)`. Only one runs. It is differentiable."""
    for branch in (true_fn, false_fn):
        check_function(branch, "a branch", len(operands))
    condition, trees = _condition(pred), []

    def first(_: list[Op]) -> list[Op]:
        trees.append(true_fn(*operands))
        return [operand(x) for x in _leaves(trees[0])]

    then = Body([], first)
    otherwise = Body(
        [], lambda _: _matching("what false_fn returns", false_fn(*operands), trees[0], then.results)
    )

    def emit(op: Control, capture: Capture, values: Values) -> Values:
        keys = op.keys(capture)
        return capture.builder_for(op).branch(
            values[0],
            lambda: op.run(capture, then, keys, [])[1],
            lambda: op.run(capture, otherwise, keys, [])[1],
        )

    return _shaped_like(
        trees[0], Control("cond", [condition], [then, otherwise], emit).results(_kinds(then.results))
    )
