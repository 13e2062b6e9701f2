"""PyTorch's higher-order operators: branches and loops become regions, and blocks are inlined."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from xdsl.ir import SSAValue

from ngraph.frontends.positional import control, shape_of
from ngraph.frontends.positional.control import Step, Values
from ngraph.frontends.pytorch.call import Call, Scalar, translates
from ngraph.support.dtypes import BOOL, F64, I64

Graph: TypeAlias = torch.fx.GraphModule


def _tensors(op: Call, values: Sequence[Scalar]) -> list[SSAValue]:
    """Return values as a region can yield them. A number becomes a scalar, which still serves as a number."""
    return [
        x if isinstance(x, SSAValue) else op.tensor(x, F64 if isinstance(x, float) else I64) for x in values
    ]


def _condition(op: Call, value: Scalar) -> SSAValue:
    return op.build.reshape(op.tensor(value, BOOL), [])


@contextmanager
def _in_step(op: Call, number: SSAValue) -> Iterator[None]:
    op.translator.loop_steps.append(number)
    try:
        yield
    finally:
        op.translator.loop_steps.pop()


@translates("higher_order.cond")
def cond(op: Call, condition: Scalar, then: Graph, otherwise: Graph, operands: Sequence[Any]) -> Values:
    def run(side: Graph) -> Values:
        return _tensors(op, op.translator.run(side, operands))

    if isinstance(condition, int):
        return run(then if condition else otherwise)
    return control.branch(op.build, _condition(op, condition), lambda: run(then), lambda: run(otherwise))


@translates("higher_order.while_loop")
def while_loop(
    op: Call, test: Graph, body: Graph, initial: Sequence[Scalar], captured: Sequence[Any]
) -> Values:
    def continues(carried: Values) -> SSAValue:
        (condition,) = op.translator.run(test, [*carried, *captured])
        return _condition(op, condition)

    def step(number: SSAValue, carried: Values) -> Step:
        with _in_step(op, number):
            following = _tensors(op, op.translator.run(body, [*carried, *captured]))
            return Step(continues(following), following, [])

    state = _tensors(op, initial)
    return control.loop(op.build, None, continues(state), state, step)


@translates("higher_order.scan")
def scan(op: Call, body: Graph, initial: Values, scanned: Values, captured: Sequence[Any]) -> Values:
    def step(number: SSAValue, carried: Values, slices: Values) -> Step:
        with _in_step(op, number):
            results = _tensors(op, op.translator.run(body, [*carried, *slices, *captured]))
        return Step(op.build.named.scalar(True, BOOL), results[: len(initial)], results[len(initial) :])

    return control.scan(op.build, shape_of(scanned[0])[0], initial, scanned, step)


@translates("higher_order.map_impl")
def map_slices(op: Call, body: Graph, scanned: Values, captured: Sequence[Any]) -> Values:
    return scan(op, body, [], scanned, captured)


@translates("higher_order.wrap_with_set_grad_enabled")
def grad_mode_block(op: Call, is_enabled: bool, body: Graph, *operands: Any) -> list[Any]:
    """Inline a block. If it is under `no_grad`, `mutation.functionalize` has detached its results."""
    return op.translator.run(body, operands)


@translates("higher_order.wrap_with_autocast")
def autocast_block(
    op: Call, device: str, dtype: Any, is_enabled: bool, caches: Any, body: Graph, *operands: Any
) -> list[Any]:
    """Inline a block that turns autocast off. One that turns it on has been traced to explicit casts."""
    return op.translator.run(body, operands)
