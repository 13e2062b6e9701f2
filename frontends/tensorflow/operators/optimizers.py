"""The ops with which TensorFlow's optimizers update a variable and its slots.

Each rule serves four ops: dense and sparse, on either generation of variable.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.tensor_axes import TensorType, type_of
from ngraph.frontends.positional import Invalid, dtype_of, fresh_axes, names_of, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.interpolation import in_range
from ngraph.frontends.tensorflow.node import Node, computes
from ngraph.frontends.tensorflow.values import Resource
from ngraph.support.dtypes import BOOL, I64

T: TypeAlias = SSAValue
Rule: TypeAlias = Callable[..., Sequence[SSAValue]]
"""From the node and then its inputs, without any indices, to the variables' new values."""


def _rule(name: str, variables: int, gradient: int, has_sparse: bool = True) -> Callable[[Rule], Rule]:
    """The op's first inputs are so many variables. Those other than them and the gradient are scalars."""

    def register(rule: Rule) -> Rule:
        kinds = ["Apply", "SparseApply"][: 1 + has_sparse]
        ops = [f"{generation}{kind}{name}" for generation in ("", "Resource") for kind in kinds]
        computes(*ops, writes=True)(partial(_update, rule, variables, gradient))
        return rule

    return register


def _update(rule: Rule, variables: int, gradient: int, node: Node) -> Resource:
    build, is_sparse = node.build, "Sparse" in node.op
    if len(node.inputs) != (count := len(inspect.signature(rule).parameters) - 1 + is_sparse):
        raise Invalid(f"takes {count} inputs, but has {len(node.inputs)}")
    resources = [node.resource(position) for position in range(variables)]
    held = [*map(node.read, resources)]
    if not all(isinstance(each, SSAValue) for each in held):
        raise Invalid("its variables must hold tensors of numbers")
    axes = list(fresh_axes(shape_of(held[0])).items())
    old = [expect_axes(build, each, "a slot", axes) for each in held]
    before = [*map(node.scalar, range(variables, gradient))]
    after = [*map(node.scalar, range(gradient + 1 + is_sparse, count))]

    def apply(values: Sequence[T], g: T) -> Sequence[T]:
        return rule(node, *values, *before, g, *after)

    if is_sparse:
        new = _at_rows(node, apply, old, node[gradient], node.indices(gradient + 1))
    else:
        new = apply(old, expect_axes(build, node[gradient], "the gradient", axes))
    for resource, value in zip(resources, new, strict=True):
        node.write(resource, build.named.reorder(value, names_of(old[0])))
    return resources[0]


def _at_rows(
    node: Node, apply: Callable[[Sequence[T], T], Sequence[T]], tables: Sequence[T], g: T, indices: T
) -> Sequence[T]:
    """A row that is listed several times takes its gradients in turn, one in each round."""
    build, named, f = node.build, node.build.named, node.build.named.apply
    if not shape_of(tables[0]) or len(shape_of(indices)) != 1:
        raise Invalid("takes a variable with rows, and a vector of indices")
    (rows, *inner), entries = type_of(tables[0]).data.axes, Axis("entry", shape_of(indices)[0])
    g, at = (
        expect_axes(build, g, "the gradient", [entries, *inner]),
        {rows.name: build.rename(indices, ["entry"])},
    )
    build.evaluator.check(
        in_range(named.expr(named.cast(indices, I64)), 0, rows.length - 1).value, "an index is out of range"
    )
    here, nowhere = named.iota(entries, I64), named.length(entries.length, I64)

    def any_of(flags: T) -> T:
        return f("greater", named.reduce("sum", named.cast(flags, I64), ["entry"]), 0)

    def round(carried: Sequence[T]) -> list[T]:
        waiting, *old = carried
        firsts = named.scatter(
            "min", named.broadcast(nowhere, dict([rows])), f("where", waiting, here, nowhere), at
        )
        turn = named.gather(firsts, at)
        has_turn = f("less", turn, nowhere)
        new = apply(old, named.gather(g, {"entry": f("where", has_turn, turn, 0)}))
        waiting = f("and", waiting, f("not_equal", turn, here))
        return [
            any_of(waiting),
            waiting,
            *(f("where", has_turn, *pair) for pair in zip(new, old, strict=True)),
        ]

    everyone = named.full(True, TensorType.of(dict([entries]), BOOL))
    _, *updated = named.while_loop(
        any_of(everyone), [everyone, *(named.gather(each, at) for each in tables)], round
    )
    return [named.scatter("last", table, new, at) for table, new in zip(tables, updated, strict=True)]


def _decayed(node: Node, average: T, x: T, decay: T) -> T:
    f = node.build.named.apply
    return f("add", average, f("mul", f("sub", x, average), f("sub", 1, decay)))


def _squares(node: Node, total: T, g: T) -> T:
    f = node.build.named.apply
    return f("add", total, f("mul", g, g)) if node.flag("update_slots", True) else total


@_rule("GradientDescent", variables=1, gradient=2, has_sparse=False)
def _descent(node: Node, x: T, rate: T, g: T) -> list[T]:
    f = node.build.named.apply
    return [f("sub", x, f("mul", g, rate))]


@_rule("ProximalGradientDescent", variables=1, gradient=4)
def _proximal_descent(node: Node, x: T, rate: T, l1: T, l2: T, g: T) -> list[T]:
    f, (x,) = node.build.named.apply, _descent(node, x, rate, g)
    shrunk = f("mul", f("sign", x), f("relu", f("sub", f("abs", x), f("mul", rate, f("relu", l1)))))
    return [f("div", shrunk, f("add", f("mul", rate, l2), 1))]


@_rule("Momentum", variables=2, gradient=3)
def _momentum(node: Node, x: T, total: T, rate: T, g: T, momentum: T) -> list[T]:
    f = node.build.named.apply
    total = f("add", f("mul", total, momentum), g)
    step = f("add", f("mul", total, momentum), g) if node.flag("use_nesterov") else total
    return [*_descent(node, x, rate, step), total]


@_rule("KerasMomentum", variables=2, gradient=3)
def _keras_momentum(node: Node, x: T, velocity: T, rate: T, g: T, momentum: T) -> list[T]:
    f = node.build.named.apply
    velocity = f("sub", f("mul", velocity, momentum), push := f("mul", g, rate))
    step = f("sub", f("mul", velocity, momentum), push) if node.flag("use_nesterov") else velocity
    return [f("add", x, step), velocity]


def _adam_step(node: Node, x: T, m: T, v: T, power1: T, power2: T, rate: T, epsilon: T) -> T:
    f = node.build.named.apply
    rate = f("div", f("mul", rate, f("sqrt", f("sub", 1, power2))), f("sub", 1, power1))
    return f("sub", x, f("div", f("mul", m, rate), f("add", f("sqrt", v), epsilon)))


@_rule("Adam", variables=3, gradient=9, has_sparse=False)
def _adam(
    node: Node, x: T, m: T, v: T, power1: T, power2: T, rate: T, beta1: T, beta2: T, epsilon: T, g: T
) -> list[T]:
    m, v = _decayed(node, m, g, beta1), _decayed(node, v, node.build.named.apply("mul", g, g), beta2)
    ahead = _decayed(node, m, g, beta1) if node.flag("use_nesterov") else m
    return [_adam_step(node, x, ahead, v, power1, power2, rate, epsilon), m, v]


@_rule("AdamWithAmsgrad", variables=4, gradient=10, has_sparse=False)
def _amsgrad(
    node: Node, x: T, m: T, v: T, top: T, p1: T, p2: T, rate: T, beta1: T, beta2: T, eps: T, g: T
) -> list[T]:
    _, m, v = _adam(node, x, m, v, p1, p2, rate, beta1, beta2, eps, g)
    top = node.build.named.apply("max", top, v)
    return [_adam_step(node, x, m, top, p1, p2, rate, eps), m, v, top]


@_rule("AdaMax", variables=3, gradient=8, has_sparse=False)
def _adamax(
    node: Node, x: T, m: T, v: T, power1: T, rate: T, beta1: T, beta2: T, epsilon: T, g: T
) -> list[T]:
    f = node.build.named.apply
    m, v = _decayed(node, m, g, beta1), f("max", f("mul", v, beta2), f("abs", g))
    return [*_descent(node, x, f("div", rate, f("sub", 1, power1)), f("div", m, f("add", v, epsilon))), m, v]


def _rms_step(node: Node, x: T, velocity: T, power: T, rate: T, momentum: T, epsilon: T, g: T) -> list[T]:
    f = node.build.named.apply
    push = f("div", f("mul", g, rate), f("sqrt", f("add", power, epsilon)))
    velocity = f("add", f("mul", velocity, momentum), push)
    return [f("sub", x, velocity), velocity]


@_rule("RMSProp", variables=3, gradient=7)
def _rms_prop(
    node: Node, x: T, power: T, velocity: T, rate: T, rho: T, momentum: T, epsilon: T, g: T
) -> list[T]:
    power = _decayed(node, power, node.build.named.apply("mul", g, g), rho)
    x, velocity = _rms_step(node, x, velocity, power, rate, momentum, epsilon, g)
    return [x, power, velocity]


@_rule("CenteredRMSProp", variables=4, gradient=8)
def _centered_rms_prop(
    node: Node, x: T, mean: T, power: T, velocity: T, rate: T, rho: T, momentum: T, epsilon: T, g: T
) -> list[T]:
    f = node.build.named.apply
    mean, power = _decayed(node, mean, g, rho), _decayed(node, power, f("mul", g, g), rho)
    x, velocity = _rms_step(
        node, x, velocity, f("sub", power, f("mul", mean, mean)), rate, momentum, epsilon, g
    )
    return [x, mean, power, velocity]


@_rule("AdagradV2", variables=2, gradient=4)
def _adagrad_with_epsilon(node: Node, x: T, total: T, rate: T, epsilon: T, g: T) -> list[T]:
    f, total = node.build.named.apply, _squares(node, total, g)
    return [*_descent(node, x, rate, f("div", g, f("add", f("sqrt", total), epsilon))), total]


@_rule("Adagrad", variables=2, gradient=3)
def _adagrad(node: Node, x: T, total: T, rate: T, g: T) -> Sequence[T]:
    return _adagrad_with_epsilon(node, x, total, rate, node.build.full([], 0, dtype_of(x)), g)


@_rule("ProximalAdagrad", variables=2, gradient=5)
def _proximal_adagrad(node: Node, x: T, total: T, rate: T, l1: T, l2: T, g: T) -> list[T]:
    f, total = node.build.named.apply, _squares(node, total, g)
    return [*_proximal_descent(node, x, f("div", rate, f("sqrt", total)), l1, l2, g), total]


@_rule("Adadelta", variables=3, gradient=6)
def _adadelta(node: Node, x: T, power: T, step_power: T, rate: T, rho: T, epsilon: T, g: T) -> list[T]:
    f = node.build.named.apply
    power = _decayed(node, power, f("mul", g, g), rho)
    step = f("mul", g, f("sqrt", f("div", f("add", step_power, epsilon), f("add", power, epsilon))))
    return [*_descent(node, x, rate, step), power, _decayed(node, step_power, f("mul", step, step), rho)]


@_rule("FtrlV2", variables=3, gradient=3)
def _ftrl_with_shrinkage(
    node: Node, x: T, total: T, linear: T, g: T, rate: T, l1: T, l2: T, shrinkage: T, exponent: T
) -> list[T]:
    f, more = node.build.named.apply, _squares(node, total, g)
    earlier, later = (f("pow", each, f("neg", exponent)) for each in (total, more))
    g = f("add", g, f("mul", x, f("mul", shrinkage, 2)))
    if node.flag("multiply_linear_by_lr"):
        g, l1, l2 = (f("mul", each, rate) for each in (g, l1, l2))
    else:
        earlier, later = f("div", earlier, rate), f("div", later, rate)
    linear = f("add", linear, f("sub", g, f("mul", f("sub", later, earlier), x)))
    x = f("div", f("sub", f("mul", f("sign", linear), l1), linear), f("add", later, f("mul", l2, 2)))
    return [f("where", f("greater", f("abs", linear), l1), x, 0), more, linear]


@_rule("Ftrl", variables=3, gradient=3)
def _ftrl(node: Node, x: T, total: T, linear: T, g: T, rate: T, l1: T, l2: T, exponent: T) -> Sequence[T]:
    none = node.build.full([], 0, dtype_of(x))
    return _ftrl_with_shrinkage(node, x, total, linear, g, rate, l1, l2, none, exponent)
