"""Ops with side effects: assignments to tensors, and the ops that order them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import type_of
from ngraph.dialects.tensor_axes.base import Requirement
from ngraph.frontends.graph.axes import Axes
from ngraph.frontends.graph.checks import axes_mismatch, unify_axes
from ngraph.frontends.graph.leaves import Tensor, as_op, as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import match_to_axes
from ngraph.frontends.graph.nodes import Computed, Op, Steps, evaluate_all, open_bodies
from ngraph.frontends.graph.promotion import typed_operand
from ngraph.frontends.graph.slices import Slice
from ngraph.support.dtypes import F32

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture


def _peel_slices(target: Op) -> tuple[Op, list[Slice]]:
    """Split a target such as `x[a][b]` into x and its slices, from the last one taken to the first."""
    slices = []
    while isinstance(target, Slice):
        slices.append(target)
        target = target.args[0]
    return target, slices


class Assign(Op):
    """A write to a tensor, or to a slice of one. Its arguments are the target and the value."""

    _has_value = False

    def __init__(self, target: Op, value: Op) -> None:
        super().__init__("assign", (target, value), Axes(), F32)

    @property
    def _written(self) -> Sequence[Op]:
        """The tensors that this op writes to, in whole or in part."""
        tensor, _ = _peel_slices(self.args[0])
        return [tensor]

    def _steps(self, capture: Capture) -> Steps:
        # The value is recorded, so that a doall can apply the write again. `apply_writes` calls `_write`.
        capture.assigned[self] = yield self.args[1]
        _, slices = _peel_slices(self.args[0])
        yield from evaluate_all(position for piece in slices for position in piece.args[1:])
        capture.apply_writes([self])

    def _write(self, capture: Capture, value: SSAValue) -> None:
        """Apply the write to the capture's present state. Under a `doall`, this happens more than once."""
        build = capture.builder_for(self)
        tensor, slices = _peel_slices(self.args[0])
        assert isinstance(tensor, Tensor)
        # Here `sum_to_type` only converts and broadcasts, since `assign` has refused any extra axis.
        if not slices:
            capture.write(tensor, build.sum_to_type(value, capture.type_of(tensor)))
            return
        # Read x, x[a] and x[a][b]. Then put the value into x[a], and that into x.
        nested = [capture.read(tensor)]
        for piece in reversed(slices):
            nested.append(piece._emit(build, nested[-1]))
        part = type_of(nested.pop())
        for name, length in type_of(value).data.axes:
            message = f"the value and the slice that it is assigned to differ in the length of axis '{name}'"
            build.require(Requirement.equal(length, part.lengths[name], message))
        value = build.sum_to_type(value, part)
        for piece in slices:
            value = piece._emit_write(build, nested.pop(), value)
        capture.write(tensor, value)


class Sequential(Op):
    """An op that runs its arguments in order, and has the last one's value."""

    def __init__(self, ops: Sequence[Op]) -> None:
        axes = ops[-1].axes if ops else Axes()
        dtype = ops[-1].dtype if ops else F32
        super().__init__("sequential", ops, axes, dtype)
        self._has_value = bool(ops) and ops[-1]._has_value

    def _steps(self, capture: Capture) -> Steps:
        yield from capture.run_prefix(self, len(self.args) - 1)
        # This runs the last op. The others do not run again, but their writes become visible.
        values = yield from evaluate_all(self.args)
        return values[-1] if values else None


class DoAll(Op):
    """An op that runs each argument on the state as it was, and then applies all their writes in order."""

    _has_value = False

    def _steps(self, capture: Capture) -> Steps:
        # `state` has each written tensor's value, and `visible` the assignments that it reflects. Each op
        # gets its own copy of both.
        state = capture.state
        visible = capture.visible
        for op in self.args:
            capture.state = dict(state)
            capture.visible = set(visible)
            yield op
        capture.state = state
        capture.visible = visible
        capture.apply_writes(capture.assignments_behind(self))


def assign(lvalue: Op, rvalue: Any) -> Op:
    """Return an op that writes a value to a tensor. The op itself has no value.

    lvalue: a variable, persistent tensor, placeholder or temporary, or a slice of one.
    rvalue: the value, which is broadcast to the target's axes and converted to its type.
    """
    tensor, _ = _peel_slices(lvalue)
    if not isinstance(tensor, Tensor):
        raise user_error(
            f"cannot assign to {lvalue!r}; only to a variable, persistent tensor, placeholder or "
            "temporary, or a slice of one"
        )
    if open_bodies.get():
        raise user_error(
            "cannot assign inside the body of a loop or a branch; return the value, and assign it outside. "
            "A BatchNorm assigns its statistics, so use a LayerNorm there"
        )
    value = match_to_axes(typed_operand(rvalue, lvalue.dtype), lvalue.axes)
    operands = {"target": lvalue, "value": value}
    if extra := unify_axes("assign", operands) - lvalue.axes:
        problem = f"cannot assign a value with axis '{extra[0].name}', which the target lacks"
        raise axes_mismatch(problem, operands, "Reduce that axis, or rename it with ng.cast_axes.")
    return Assign(lvalue, value)


def fill(x: Op, scalar: Any) -> Op:
    """Return an op that assigns one number to every element of x."""
    if as_op(scalar).axes:
        raise user_error("fill takes one number; to write a tensor, use ng.assign")
    return assign(x, scalar)


def set_item(x: Op, item: Any, value: Any) -> Op:
    """Return an op that assigns a value to `x[item]`."""
    return assign(as_operand(x)[item], value)


def value_of(x: Any) -> Op:
    """Return a snapshot of x. It is read once in a call, whereas each use of a variable reads it afresh."""
    x = as_operand(x)
    return Computed("value_of", [x], x.axes, x.dtype, lambda build, value: value)


def _checked_ops(ops: Iterable[Any]) -> list[Op]:
    if not np.iterable(ops):
        raise user_error(f"expected a list of ops, but got {ops!r}")
    return [as_op(op) for op in ops if op is not None]


def sequential(ops: Iterable[Any] = ()) -> Op:
    """Return an op that runs the ops in order, and has the last one's value.

    The order holds throughout a computation: any other use of one of the ops runs the earlier ones first.
    """
    return Sequential(_checked_ops(ops))


def doall(ops: Iterable[Any]) -> Op:
    """Return an op that runs the ops as if at once, so that none sees another's writes. It has no value."""
    flattened: list[Op] = []
    for op in _checked_ops(ops):
        flattened.extend(op.args if isinstance(op, DoAll) else [op])
    return DoAll("doall", flattened, Axes(), F32)
