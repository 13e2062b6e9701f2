"""Writing to tensors, and ordering the writes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import type_of
from ngraph.frontends.graph.axes import Axes
from ngraph.frontends.graph.checks import merged, unmatched
from ngraph.frontends.graph.elementwise import weak_operand
from ngraph.frontends.graph.leaves import Tensor, as_op, operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import conformed
from ngraph.frontends.graph.nodes import Computed, Op, Steps, open_bodies, run_all
from ngraph.frontends.graph.slices import Slice
from ngraph.support.dtypes import F32

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture


def _sliced_from(target: Op) -> Op:
    while isinstance(target, Slice):
        (target,) = target.args
    return target


class Assign(Op):
    _has_value = False

    def __init__(self, target: Op, value: Op) -> None:
        super().__init__("assign", (target, value), Axes(), F32)

    @property
    def _written(self) -> Sequence[Op]:
        """The tensors that it writes to, in whole or in part."""
        return [_sliced_from(self.args[0])]

    def _steps(self, capture: Capture) -> Steps:
        capture.assigned[self] = yield self.args[1]
        capture.reveal([self])

    def _write(self, capture: Capture, value: SSAValue) -> None:
        build, slices = capture.builder_for(self), []
        target = self.args[0]
        while isinstance(target, Slice):
            slices.append(target)
            (target,) = target.args
        assert isinstance(target, Tensor)
        if not slices:
            capture.write(target, build.conform(value, capture.type_of(target)))
            return
        wholes = [capture.read(target)]
        for piece in reversed(slices):
            wholes.append(piece._emit(build, wholes[-1]))
        value = build.conform(value, type_of(wholes.pop()))
        for piece in slices:
            value = piece._replaced(build, wholes.pop(), value)
        capture.write(target, value)


class Sequential(Op):
    def __init__(self, ops: Sequence[Op]) -> None:
        super().__init__("sequential", ops, ops[-1].axes if ops else Axes(), ops[-1].dtype if ops else F32)
        self._has_value = bool(ops) and ops[-1]._has_value

    def _steps(self, capture: Capture) -> Steps:
        yield from capture.run_in_order(self, len(self.args) - 1)
        values = yield from run_all(self.args)  # Those that have run only show what they wrote.
        return values[-1] if values else None


class DoAll(Op):
    _has_value = False

    def _steps(self, capture: Capture) -> Steps:
        """Each op runs on the state as it was, and all that they write lands afterwards, in order."""
        state, seen = capture.state, capture.seen
        for op in self.args:
            capture.state, capture.seen = dict(state), set(seen)
            yield op
        capture.state, capture.seen = state, seen
        capture.reveal(capture.writes_behind(self))


def assign(lvalue: Op, rvalue: Any) -> Op:
    """Write to a tensor, or to a slice of one. The value is broadcast and converted. The op has no value."""
    if not isinstance(_sliced_from(lvalue), Tensor):
        raise user_error(
            f"cannot assign to {lvalue!r}; only to a variable, persistent tensor, placeholder or "
            "temporary, or a slice of one"
        )
    if open_bodies.get():
        raise user_error(
            "cannot assign inside the body of a loop or a branch; return the value, and assign it outside"
        )
    value = conformed(weak_operand(rvalue, lvalue.dtype, exactly=True), lvalue.axes)
    operands = {"target": lvalue, "value": value}
    if extra := merged("assign", operands) - lvalue.axes:
        raise unmatched(
            f"cannot assign a value with axis '{extra[0].name}', which the target lacks",
            operands,
            "Reduce that axis, or rename it with ng.cast_axes.",
        )
    return Assign(lvalue, value)


def fill(x: Op, scalar: Any) -> Op:
    """Assign one number to every element."""
    if as_op(scalar).axes:
        raise user_error("fill takes one number; to write a tensor, use ng.assign")
    return assign(x, scalar)


def set_item(x: Op, item: Any, value: Any) -> Op:
    """Assign to `x[item]`."""
    return assign(operand(x)[item], value)


def value_of(x: Any) -> Op:
    """A snapshot: it runs once in a call, where each use of a variable reads it afresh."""
    x = operand(x)
    return Computed("value_of", [x], x.axes, x.dtype, lambda build, value: value)


def _ops(ops: Iterable[Any]) -> list[Op]:
    if not np.iterable(ops):
        raise user_error(f"expected a list of ops, but got {ops!r}")
    return [as_op(op) for op in ops if op is not None]


def sequential(ops: Iterable[Any] = ()) -> Op:
    """Run ops in order, and give the last one's value. The order binds the whole computation."""
    return Sequential(_ops(ops))


def doall(ops: Iterable[Any]) -> Op:
    """Run ops as if at once: none sees what another writes."""
    flat = [inner for op in _ops(ops) for inner in (op.args if isinstance(op, DoAll) else [op])]
    return DoAll("doall", flat, Axes(), F32)
