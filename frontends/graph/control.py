"""Structured control flow: loops and branches that are compiled as such, and not unrolled.

Each body is a Python function, which is traced once. Wherever these ops take or return values, they take a
tree: one op, or None, or tuples, lists and dicts of those.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis as TypedAxis
from ngraph.dialects.tensor_axes import derive_key, type_of
from ngraph.dialects.text.bounded_parser import MAX_NESTING
from ngraph.frontends.graph.axes import Axes, Axis
from ngraph.frontends.graph.checks import (
    axes_mismatch,
    check_function,
    checked_flag,
    find_axes,
    single_axis,
    unify_axes,
)
from ngraph.frontends.graph.elementwise import cast
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import match_to_axes
from ngraph.frontends.graph.nodes import Op, Result, Steps, evaluate_all, open_bodies, reachable
from ngraph.frontends.graph.promotion import weak_operand
from ngraph.frontends.graph.shapes import broadcast
from ngraph.frontends.graph.state import value_of
from ngraph.frontends.graph.trees import flatten_tree, key_paths, unflatten_tree
from ngraph.support.dtypes import BOOL, F32, DType

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture

Values = Sequence[SSAValue]


class ValueType(NamedTuple):
    """The axes and element type of a body's argument, or of a result."""

    axes: Axes
    dtype: DType


def types_of(ops: Iterable[Op]) -> list[ValueType]:
    return [ValueType(op.axes, op.dtype) for op in ops]


class Body:
    """The subgraph that a Python function builds from stand-ins for its arguments."""

    def __init__(
        self, argument_types: Sequence[ValueType], function: Callable[[list[Op]], Sequence[Op]]
    ) -> None:
        if len(open_bodies.get()) >= MAX_NESTING:
            raise user_error(f"loops and branches nest at most {MAX_NESTING} deep")
        self.is_random = False
        """Whether the body draws random numbers. A random op sets this as it is made."""
        token = open_bodies.set((*open_bodies.get(), self))
        try:
            self.arguments = [Op("argument", (), axes, dtype) for axes, dtype in argument_types]
            self.results = list(function(self.arguments))
            for result in self.results:
                result._check_in_scope()
        finally:
            open_bodies.reset(token)
        used = reachable(self.results, enter=lambda op: op._body is self)
        self.captured = [op for op in used if op._body is not self]
        """The ops from outside that the body uses. They run once, before the loop or the branch."""

    def emit(self, capture: Capture, values: Values) -> Values:
        """Emit the body's IR with these values for its arguments, and return its results."""
        for argument, value in zip(self.arguments, values, strict=True):
            # If a gradient is taken with respect to the argument, `distinct` gives it its own SSA value.
            capture.set_value(argument, capture.distinct(argument, value))
        return capture.evaluate(self.results)


class ControlFlow(Op):
    """A loop or a branch. Its value is a list, from which `Result` ops pick."""

    def __init__(
        self,
        kind: str,
        operands: Sequence[Op],
        bodies: Sequence[Body],
        emit: Callable[[ControlFlow, Capture, Values], Values],
    ) -> None:
        """Make the op. `emit` builds its IR, given the op, the capture and the operands' values."""
        captured = [op for body in bodies for op in body.captured]
        # The op's own axes and type are dummies, since each `Result` has the real ones.
        super().__init__(kind, [*operands, *captured], Axes(), F32)
        self._body_results = [result for body in bodies for result in body.results]
        self._operand_count = len(operands)
        self._is_random = any(body.is_random for body in bodies)
        self._emit = emit

    def _steps(self, capture: Capture) -> Steps:
        values = yield from evaluate_all(self.args)
        return self._emit(self, capture, values[: self._operand_count])

    def random_keys(self, capture: Capture) -> list[SSAValue]:
        """Return a list of one key if the bodies draw random numbers, or else an empty list.

        A loop carries the key, and changes it at each step.
        """
        return [capture.fresh_key(self)] if self._is_random else []

    def emit_body(
        self, capture: Capture, body: Body, keys: Values, values: Values
    ) -> tuple[list[SSAValue], Values]:
        """Emit a body that draws from `keys`. Return the keys for the next step, and the body's results."""
        outer_key = capture.key
        if keys:
            capture.key = keys[0]
        results = body.emit(capture, values)
        capture.key = outer_key
        build = capture.builder_for(self)
        # `Capture.fresh_key` numbers the ops' keys from 1, so 0 gives a key that no op has.
        return [derive_key(build, key, 0) for key in keys], results

    def results(self, types: Sequence[ValueType]) -> Iterator[Op]:
        return (Result(self, position, *type) for position, type in enumerate(types))


def conform_tree(what: str, tree: Any, template: Any, expected: Sequence[Op]) -> list[Op]:
    """Check a body's results against the template and its leaves, and broadcast each to its leaf's axes."""
    values = flatten_tree(tree)
    if len(values) != len(expected) or key_paths(tree) != key_paths(template):
        raise user_error(f"{what} must be like {template!r}, but is {tree!r}")
    conformed = []
    for value, wanted in zip(values, expected, strict=True):
        # A plain number takes the wanted type, and unnamed axes take the wanted names.
        value = match_to_axes(weak_operand(value, wanted.dtype), wanted.axes)
        operands = {"expected": wanted, "found": value}
        if extra := unify_axes("pass on", operands) - wanted.axes:
            remedy = "Rename it with ng.cast_axes, or give the other value that axis too."
            raise axes_mismatch(f"{what} has the extra axis '{extra[0].name}'", operands, remedy)
        if value.dtype != wanted.dtype:
            raise user_error(
                f"{what} must be {wanted.dtype.name}, but is {value.dtype.name}; convert it with ng.cast"
            )
        conformed.append(broadcast(value, wanted.axes))
    return conformed


def _as_condition(value: Any) -> Op:
    condition = cast(value, BOOL)
    if condition.axes:
        remedy = "Reduce it, or choose elementwise with ng.where."
        raise axes_mismatch("a condition must be a scalar", {"condition": as_operand(value)}, remedy)
    return condition


def scan(
    fn: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, axis: Axis, reverse: bool = False
) -> tuple[Any, Any]:
    """Loop along an axis, computing `carry, y = fn(carry, x)` for each slice x of `xs`.

    fn: a function that returns the next carry and this step's output, or None for no output.
    init: the first carry.
    xs: the tensors to slice along the axis, or None.
    reverse: whether to go from the last slice to the first.

    Each of these values may be an op, or tuples, lists and dicts of ops. The result is a pair: the last
    carry, and the ys stacked along the axis, which comes first. It is differentiable.
    """
    check_function(fn, "a scan's body", 2)
    reverse = checked_flag(reverse, "reverse")
    carried = [as_operand(x) for x in flatten_tree(init)]
    scanned = [as_operand(x) for x in flatten_tree(xs)]
    scan_axes = {"axis": Axes(single_axis(axis))}
    for position, x in enumerate(scanned):
        scan_axes[f"input {position}"] = find_axes("scan along", x, axis)
    (along,) = unify_axes("scan", scan_axes)
    output_tree: Any = None

    def trace_step(arguments: list[Op]) -> list[Op]:
        nonlocal output_tree
        leaves = iter(arguments)
        pair = fn(unflatten_tree(init, leaves), unflatten_tree(xs, leaves))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise user_error(
                "a scan's function must return a pair: the next carry, and this step's output or None"
            )
        carry_tree, output_tree = pair
        next_carry = conform_tree("the next carry", carry_tree, init, carried)
        return next_carry + [as_operand(y) for y in flatten_tree(output_tree)]

    slice_types = [ValueType(x.axes - along, x.dtype) for x in scanned]
    body = Body(types_of(carried) + slice_types, trace_step)
    stacked_types = [ValueType(along + y.axes, y.dtype) for y in body.results[len(carried) :]]

    def emit(op: ControlFlow, capture: Capture, values: Values) -> Values:
        keys = op.random_keys(capture)
        first_carry = values[: len(carried)]
        inputs = values[len(carried) :]

        def emit_step(state: Values, slices: Values) -> Values:
            step_keys = state[: len(keys)]
            carry = state[len(keys) :]
            next_keys, results = op.emit_body(capture, body, step_keys, [*carry, *slices])
            return [*next_keys, *results]

        # With no xs to take the number of steps from, the axis's own length gives it.
        length = type_of(inputs[0]).lengths[along.name] if inputs else along._resolved()
        build = capture.builder_for(op)
        results = build.scan(TypedAxis(along.name, length), [*keys, *first_carry], inputs, emit_step, reverse)
        return results[len(keys) :]

    loop = ControlFlow("scan", carried + scanned, [body], emit)
    results = loop.results(types_of(carried) + stacked_types)
    return unflatten_tree(init, results), unflatten_tree(output_tree, results)


def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: Any) -> Any:
    """Compute `while cond_fn(state): state = body_fn(state)` from `init`, and return the last state.

    The state may be an op, or tuples, lists and dicts of ops. The loop has no gradient.
    """
    check_function(cond_fn, "a loop's condition", 1)
    check_function(body_fn, "a loop's body", 1)
    # The snapshots give the first condition and the loop the same read of any variable.
    carried = [value_of(x) for x in flatten_tree(init)]

    def trace_condition(state: list[Op]) -> Op:
        return _as_condition(cond_fn(unflatten_tree(init, iter(state))))

    def trace_step(state: list[Op]) -> list[Op]:
        next_tree = body_fn(unflatten_tree(init, iter(state)))
        next_state = conform_tree("the next state", next_tree, init, carried)
        return [trace_condition(next_state), *next_state]

    # The IR's loop takes the first condition as an operand, and each step yields the next one.
    first_condition = trace_condition(carried)
    body = Body(types_of(carried), trace_step)

    def emit(op: ControlFlow, capture: Capture, values: Values) -> Values:
        keys = op.random_keys(capture)

        def emit_step(state: Values) -> Values:
            next_keys, results = op.emit_body(capture, body, state[: len(keys)], state[len(keys) :])
            next_condition, *next_state = results
            return [next_condition, *next_keys, *next_state]

        condition, *first_state = values
        results = capture.builder_for(op).while_loop(condition, [*keys, *first_state], emit_step)
        return results[len(keys) :]

    loop = ControlFlow("while_loop", [first_condition, *carried], [body], emit)
    return unflatten_tree(init, loop.results(types_of(carried)))


def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any) -> Any:
    """Return `true_fn(*operands) if pred else false_fn(*operands)`, running only the branch that is taken.

    `pred` is a scalar. The branches return ops of the same axes and types, or tuples, lists and dicts of
    such ops. The result is differentiable.
    """
    for branch in (true_fn, false_fn):
        check_function(branch, "a branch", len(operands))
    condition = _as_condition(pred)
    true_tree: Any = None

    def trace_true(_: list[Op]) -> list[Op]:
        nonlocal true_tree
        true_tree = true_fn(*operands)
        return [as_operand(x) for x in flatten_tree(true_tree)]

    def trace_false(_: list[Op]) -> list[Op]:
        return conform_tree("what false_fn returns", false_fn(*operands), true_tree, true_body.results)

    true_body = Body([], trace_true)
    false_body = Body([], trace_false)

    def emit(op: ControlFlow, capture: Capture, values: Values) -> Values:
        keys = op.random_keys(capture)

        def emit_branch(body: Body) -> Values:
            _, results = op.emit_body(capture, body, keys, [])
            return results

        build = capture.builder_for(op)
        return build.branch(values[0], lambda: emit_branch(true_body), lambda: emit_branch(false_body))

    choice = ControlFlow("cond", [condition], [true_body, false_body], emit)
    return unflatten_tree(true_tree, choice.results(types_of(true_body.results)))
