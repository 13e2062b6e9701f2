"""`ng.deriv`, and the ways to steer it. The `differentiate` pass expands their ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any

from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import AxesBuilder, CheckpointOp, CustomGradientOp, GradOp
from ngraph.frontends.graph.checks import axes_mismatch, check_function, unify_axes
from ngraph.frontends.graph.control import Body, ControlFlow, Values, conform_tree, types_of
from ngraph.frontends.graph.inference import tensor_type
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import match_to_axes
from ngraph.frontends.graph.nodes import Computed, Op, Steps
from ngraph.frontends.graph.promotion import typed_operand
from ngraph.frontends.graph.state import value_of
from ngraph.frontends.graph.trees import flatten_tree, unflatten_tree
from ngraph.support.dtypes import kind_of

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture


class Deriv(Op):
    """A gradient. Its arguments are the dependent, the cotangent and the independent."""

    def _steps(self, capture: Capture) -> Steps:
        dependent, error, independent = self.args
        y = yield dependent
        cotangent = yield error
        # A variable or a placeholder has an SSA value for each write, and the gradient sums over them all.
        versions = list(capture.versions.get(independent, []))
        # Any other op has one value, once it has run. If it has not run by now, it cannot have affected y.
        if capture.has_run(independent):
            value = yield independent
            versions.append(value)
        build = capture.builder_for(self)
        cotangent = build.convert(cotangent, dependent.dtype)
        gradients = [build.make(GradOp, [y, cotangent, x]) for x in versions]
        if not gradients:
            return build.full(0, tensor_type(self.axes, self.dtype))
        total = build.expr(gradients[0])
        for gradient in gradients[1:]:
            total = total + gradient
        return total.value


def deriv(dependent: Any, independent: Op, error: Any = None) -> Op:
    """Return the gradient of `sum(dependent * error)` with respect to `independent`.

    independent: any float op, not only a variable.
    error: the cotangent, which is held constant. It is needed unless `dependent` is a scalar.

    The result has the independent's axes, and is zero if the dependent does not depend on it.
    """
    if not isinstance(independent, Op):
        raise user_error(f"a gradient is taken by an op, not by a {type(independent).__name__}")
    y = as_operand(dependent)
    x = as_operand(independent)
    for op in (y, x):
        if kind_of(op.dtype) != "f":
            raise user_error(
                f"gradients need floats, but {op._described()} is {op.dtype.name}; convert it with ng.cast"
            )
    if error is None and y.axes:
        problem = "cannot take the gradient of a tensor that is not a scalar"
        remedy = "Reduce it, as with ng.sum(y, out_axes=()), or pass error= with its axes."
        raise axes_mismatch(problem, {"dependent": y}, remedy)
    cotangent = y.one if error is None else match_to_axes(typed_operand(error, y.dtype), y.axes)
    operands = {"dependent": y, "error": cotangent}
    if extra := unify_axes("take a gradient with", operands) - y.axes:
        problem = f"the error has axis '{extra[0].name}', which the dependent lacks"
        raise axes_mismatch(problem, operands, "Give it the dependent's axes.")
    return Deriv("deriv", [y, cotangent, x], x.axes, x.dtype)


def checkpoint(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function with the same results, whose gradient recomputes its inner values.

    function: a function or a layer that takes and returns ops, or tuples, lists and dicts of them.

    Only its arguments and its results stay in memory until the backward pass. Random numbers are the same
    both times, and an assignment is made once.
    """
    _check_callable(function)

    def emit(build: AxesBuilder, *values: SSAValue) -> SSAValue:
        return build.make(CheckpointOp, values)

    @wraps(function, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        inputs = [x for x in flatten_tree([args, kwargs]) if isinstance(x, Op)]
        if not inputs:
            raise user_error("a checkpoint starts from its function's arguments, so give it an op")
        tree = function(*args, **kwargs)
        results = map(as_operand, flatten_tree(tree))
        return unflatten_tree(
            tree, (Computed("checkpoint", [y, *inputs], y.axes, y.dtype, emit) for y in results)
        )

    return checkpointed


def custom_gradient(function: Callable[..., tuple[Any, Callable[[Any], Any]]]) -> Callable[..., Any]:
    """Return a function with a derivative of your own.

    function: a function of ops that returns a pair: its result, and a function from that result's gradient to
        the arguments' gradients. Those are a tuple if there are several, in which None stands for zero. The
        result may also be a tuple, list or dict of ops. Keyword arguments are settings, with no gradient.
    """
    _check_callable(function)

    @wraps(function, updated=())
    def differentiable(*args: Any, **settings: Any) -> Any:
        inputs = [value_of(x) for x in args]  # The function and its gradient read a variable only once.
        pair = function(*inputs, **settings)
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not callable(pair[1]):
            raise user_error(
                "a custom gradient's function must return its result, and a function for the gradient"
            )
        tree, backward = pair
        check_function(backward, "the function for the gradient", 1)
        results = [as_operand(y) for y in flatten_tree(tree)]

        def trace(cotangents: list[Op]) -> list[Op]:
            return _checked_gradients(backward(unflatten_tree(tree, iter(cotangents))), inputs)

        body = Body(types_of(results), trace)

        def emit(op: ControlFlow, capture: Capture, values: Values) -> Values:
            keys = op.random_keys(capture)
            ys, xs = values[: len(results)], values[len(results) :]
            types = [y.type for y in ys]
            region = capture.builder_for(op).region(
                types, lambda dys: op.emit_body(capture, body, keys, dys)[1]
            )
            custom = CustomGradientOp.build(operands=[ys, xs], result_types=[types], regions=[region])
            return capture.builder_for(op).insert_any(custom)

        node = ControlFlow("custom_gradient", [*results, *inputs], [body], emit)
        return unflatten_tree(tree, node.results(types_of(results)))

    return differentiable


def _check_callable(function: object) -> None:
    if not callable(function):
        raise user_error(f"expected a function, but got a {type(function).__name__}")


def _checked_gradients(returned: Any, inputs: Sequence[Op]) -> list[Op]:
    """Return a gradient for each input, with its axes and its type."""
    gradients = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(gradients) != len(inputs):
        raise user_error(
            f"the function has {len(inputs)} positional arguments, but got {len(gradients)} gradients"
        )
    filled = [0 if gradient is None else gradient for gradient in gradients]
    return conform_tree("a gradient", filled, inputs, inputs)
