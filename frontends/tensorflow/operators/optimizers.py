"""The ops with which TensorFlow's optimizers update a variable and its slots.

A slot is a further variable of the same shape, such as a momentum. Each optimizer is written once, as an
update rule, which serves up to four ops: ApplyX, SparseApplyX, and both again with the prefix Resource.

A rule takes the node and then the op's inputs in order, leaving out a sparse op's indices. The variable x and
its slots come first, and the rule returns their new values. Of the other parameters, the one called `grad` is
the gradient, and the rest are scalars. All of them broadcast by name.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import maximum, relu, sign, sqrt, where
from ngraph.dialects.tensor_axes import Expr, TensorType, type_of
from ngraph.frontends.positional import Invalid, PositionalBuilder, fresh_axes, names_of, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.interpolation import in_range
from ngraph.frontends.tensorflow.node import Node, translates_in_f32
from ngraph.frontends.tensorflow.values import Resource
from ngraph.support.dtypes import BOOL, I64

_Rule: TypeAlias = Callable[..., list[Expr]]
_Step: TypeAlias = Callable[[Sequence[SSAValue], SSAValue], list[SSAValue]]
"""A rule with its scalars filled in: from the variables' values and a gradient, to their new values."""


def _update_rule(name: str, variables: int, has_sparse: bool = True) -> Callable[[_Rule], _Rule]:
    """Register a rule as the translation of an optimizer's ops. `variables` counts x and its slots."""
    ops = [f"Apply{name}", f"ResourceApply{name}"]
    if has_sparse:
        ops += [f"SparseApply{name}", f"ResourceSparseApply{name}"]

    def register(rule: _Rule) -> _Rule:
        translates_in_f32(*ops, writes=True)(partial(_apply_rule, rule, variables))
        return rule

    return register


def _apply_rule(rule: _Rule, variable_count: int, node: Node) -> Resource:
    """Translate a node: read its variables, update them by a rule, and write them back."""
    build = node.build
    named = build.named
    is_sparse = "Sparse" in node.op
    # The rule's parameters after `node` name the op's inputs. A sparse op has its indices after `grad`.
    _, *input_names = inspect.signature(rule).parameters
    grad_position = input_names.index("grad")
    if is_sparse:
        input_names.insert(grad_position + 1, "indices")
    if len(node.inputs) != len(input_names):
        raise Invalid(f"takes {len(input_names)} inputs, but has {len(node.inputs)}")

    variables = [node.resource(position) for position in range(variable_count)]
    contents = [node.read(variable) for variable in variables]
    if not all(isinstance(content, SSAValue) for content in contents):
        raise Invalid("its variables must hold tensors of numbers")
    axes = list(fresh_axes(shape_of(contents[0])).items())
    old_values = [expect_axes(build, content, "a slot", axes) for content in contents]
    scalars = {
        name: named.expr(node.scalar(position))
        for position, name in enumerate(input_names)
        if position >= variable_count and name not in ("grad", "indices")
    }

    def step(values: Sequence[SSAValue], grad: SSAValue) -> list[SSAValue]:
        results = rule(node, *map(named.expr, values), grad=named.expr(grad), **scalars)
        return [result.value for result in results]

    grad = node[grad_position]
    if is_sparse:
        new_values = _update_rows(build, step, old_values, grad, indices=node.indices(grad_position + 1))
    else:
        new_values = step(old_values, expect_axes(build, grad, "the gradient", axes))
    for variable, value in zip(variables, new_values, strict=True):
        node.write(variable, named.reorder(value, names_of(old_values[0])))
    # A TensorFlow 1 op gives its variable as its result, and the Resource ops share this translation.
    return variables[0]


def _update_rows(
    build: PositionalBuilder, step: _Step, tables: Sequence[SSAValue], grad: SSAValue, indices: SSAValue
) -> list[SSAValue]:
    """Apply a sparse gradient, whose i-th entry is for row `indices[i]`, and return the updated tables.

    A row that is listed several times takes its entries one after another, as in TensorFlow. So this builds a
    loop, in which every entry carries its own copy of its row, and copies of one row stay equal:

        copies = tables[indices]
        while any entry is pending:
            for each entry, in parallel:
                turn = the first pending entry of the same row, if there is one
                copies[entry] = step(copies[entry], grad[turn])
            the entries that had their turn are no longer pending
        tables[indices] = copies
    """
    named = build.named
    if not shape_of(tables[0]) or len(shape_of(indices)) != 1:
        raise Invalid("takes a variable with rows, and a vector of indices")
    rows, *inner_axes = type_of(tables[0]).data.axes
    entries = Axis("entry", shape_of(indices)[0])
    grad = expect_axes(build, grad, "the gradient", [entries, *inner_axes])
    row_of_entry = {rows.name: build.rename(indices, ["entry"])}
    is_valid = in_range(named.expr(indices).cast(I64), 0, rows.length - 1)
    build.evaluator.check(is_valid.value, "an index is out of range")
    entry_numbers = named.iota(entries, I64)
    no_entry = named.length(entries.length, I64)  # This is above every entry's number.

    def any_entry(flags: Expr) -> SSAValue:
        count = named.expr(named.reduce("sum", flags.cast(I64).value, ["entry"]))
        return (count > 0).value

    def body(carried: Sequence[SSAValue]) -> list[SSAValue]:
        is_pending = named.expr(carried[0])
        copies = carried[1:]
        no_turns = named.broadcast(no_entry, {rows.name: rows.length})
        candidates = where(is_pending, entry_numbers, no_entry)
        turn_of_row = named.scatter("min", no_turns, candidates.value, row_of_entry)
        turn = named.expr(named.gather(turn_of_row, row_of_entry))
        has_turn = turn < no_entry

        stepped = step(copies, named.gather(grad, {"entry": where(has_turn, turn, 0).value}))
        is_pending = is_pending & (turn != entry_numbers)
        new_copies = [where(has_turn, new, old).value for new, old in zip(stepped, copies, strict=True)]
        return [any_entry(is_pending), is_pending.value, *new_copies]

    all_pending = named.full(True, TensorType.of({"entry": entries.length}, BOOL))
    has_entries = any_entry(named.expr(all_pending))
    initial_copies = [named.gather(table, row_of_entry) for table in tables]
    _, *final_copies = named.while_loop(has_entries, [all_pending, *initial_copies], body)
    return [
        named.scatter("last", table, copy, row_of_entry)
        for table, copy in zip(tables, final_copies, strict=True)
    ]


def _moving_average(average: Expr, x: Expr, decay: Expr) -> Expr:
    """Return the next value of an exponential moving average of x."""
    return average + (x - average) * (1 - decay)


def _zero(like: Expr) -> Expr:
    """Return a scalar 0 with the element type of `like`."""
    return like.wrap(like.build.scalar(0, like.dtype))


# Gradient descent, and momentum.


@_update_rule("GradientDescent", variables=1, has_sparse=False)
def _gradient_descent(node: Node, x: Expr, rate: Expr, grad: Expr) -> list[Expr]:
    return [x - grad * rate]


def _proximal_step(x: Expr, rate: Expr, l1: Expr, l2: Expr, grad: Expr) -> Expr:
    """Take a step of gradient descent, and then shrink x toward zero for its L1 and L2 penalties."""
    x = x - grad * rate
    soft_thresholded = sign(x) * relu(abs(x) - rate * relu(l1))
    return soft_thresholded / (rate * l2 + 1)


@_update_rule("ProximalGradientDescent", variables=1)
def _proximal_gradient_descent(node: Node, x: Expr, rate: Expr, l1: Expr, l2: Expr, grad: Expr) -> list[Expr]:
    return [_proximal_step(x, rate, l1, l2, grad)]


@_update_rule("Momentum", variables=2)
def _momentum(node: Node, x: Expr, velocity: Expr, rate: Expr, grad: Expr, momentum: Expr) -> list[Expr]:
    velocity = velocity * momentum + grad
    step = velocity * momentum + grad if node.flag("use_nesterov") else velocity
    return [x - step * rate, velocity]


@_update_rule("KerasMomentum", variables=2)
def _keras_momentum(
    node: Node, x: Expr, velocity: Expr, rate: Expr, grad: Expr, momentum: Expr
) -> list[Expr]:
    """Apply momentum with a velocity that already includes the learning rate and the sign of the step."""
    scaled_grad = grad * rate
    velocity = velocity * momentum - scaled_grad
    step = velocity * momentum - scaled_grad if node.flag("use_nesterov") else velocity
    return [x + step, velocity]


# Adam and its variants. The slots m and v are the gradient's first and second moments. At step t,
# `beta1_power` is `beta1 ** t`, which corrects for the moment having started at zero.


def _adam_step(
    x: Expr, m: Expr, v: Expr, beta1_power: Expr, beta2_power: Expr, rate: Expr, epsilon: Expr
) -> Expr:
    """Return the new x, given the updated moments."""
    corrected_rate = rate * sqrt(1 - beta2_power) / (1 - beta1_power)
    return x - m * corrected_rate / (sqrt(v) + epsilon)


@_update_rule("Adam", variables=3, has_sparse=False)
def _adam(
    node: Node,
    x: Expr,
    m: Expr,
    v: Expr,
    beta1_power: Expr,
    beta2_power: Expr,
    rate: Expr,
    beta1: Expr,
    beta2: Expr,
    epsilon: Expr,
    grad: Expr,
) -> list[Expr]:
    m = _moving_average(m, grad, beta1)
    v = _moving_average(v, grad * grad, beta2)
    # Nesterov momentum looks ahead, by applying the update of m once more.
    direction = _moving_average(m, grad, beta1) if node.flag("use_nesterov") else m
    return [_adam_step(x, direction, v, beta1_power, beta2_power, rate, epsilon), m, v]


@_update_rule("AdamWithAmsgrad", variables=4, has_sparse=False)
def _amsgrad(
    node: Node,
    x: Expr,
    m: Expr,
    v: Expr,
    max_v: Expr,
    beta1_power: Expr,
    beta2_power: Expr,
    rate: Expr,
    beta1: Expr,
    beta2: Expr,
    epsilon: Expr,
    grad: Expr,
) -> list[Expr]:
    m = _moving_average(m, grad, beta1)
    v = _moving_average(v, grad * grad, beta2)
    max_v = maximum(max_v, v)
    return [_adam_step(x, m, max_v, beta1_power, beta2_power, rate, epsilon), m, v, max_v]


@_update_rule("AdaMax", variables=3, has_sparse=False)
def _adamax(
    node: Node,
    x: Expr,
    m: Expr,
    max_norm: Expr,
    beta1_power: Expr,
    rate: Expr,
    beta1: Expr,
    beta2: Expr,
    epsilon: Expr,
    grad: Expr,
) -> list[Expr]:
    m = _moving_average(m, grad, beta1)
    max_norm = maximum(max_norm * beta2, abs(grad))
    corrected_rate = rate / (1 - beta1_power)
    return [x - m / (max_norm + epsilon) * corrected_rate, m, max_norm]


# RMSProp and Adadelta, which keep a moving average of the gradient's square. `rho` is its decay.


@_update_rule("RMSProp", variables=3)
def _rms_prop(
    node: Node,
    x: Expr,
    mean_square: Expr,
    velocity: Expr,
    rate: Expr,
    rho: Expr,
    momentum: Expr,
    epsilon: Expr,
    grad: Expr,
) -> list[Expr]:
    mean_square = _moving_average(mean_square, grad * grad, rho)
    scaled_grad = grad * rate / sqrt(mean_square + epsilon)
    velocity = velocity * momentum + scaled_grad
    return [x - velocity, mean_square, velocity]


@_update_rule("CenteredRMSProp", variables=4)
def _centered_rms_prop(
    node: Node,
    x: Expr,
    mean: Expr,
    mean_square: Expr,
    velocity: Expr,
    rate: Expr,
    rho: Expr,
    momentum: Expr,
    epsilon: Expr,
    grad: Expr,
) -> list[Expr]:
    mean = _moving_average(mean, grad, rho)
    mean_square = _moving_average(mean_square, grad * grad, rho)
    variance = mean_square - mean * mean
    scaled_grad = grad * rate / sqrt(variance + epsilon)
    velocity = velocity * momentum + scaled_grad
    return [x - velocity, mean, mean_square, velocity]


@_update_rule("Adadelta", variables=3)
def _adadelta(
    node: Node,
    x: Expr,
    mean_square: Expr,
    mean_square_step: Expr,
    rate: Expr,
    rho: Expr,
    epsilon: Expr,
    grad: Expr,
) -> list[Expr]:
    mean_square = _moving_average(mean_square, grad * grad, rho)
    step = grad * sqrt((mean_square_step + epsilon) / (mean_square + epsilon))
    return [x - step * rate, mean_square, _moving_average(mean_square_step, step * step, rho)]


# Adagrad and FTRL, whose slot `squares` is the sum of the squares of all the gradients so far.


def _add_square(node: Node, squares: Expr, grad: Expr) -> Expr:
    """Add the gradient's square to the sum, unless the node freezes its slots."""
    return squares + grad * grad if node.flag("update_slots", True) else squares


@_update_rule("AdagradV2", variables=2)
def _adagrad_v2(node: Node, x: Expr, squares: Expr, rate: Expr, epsilon: Expr, grad: Expr) -> list[Expr]:
    squares = _add_square(node, squares, grad)
    return [x - grad / (sqrt(squares) + epsilon) * rate, squares]


@_update_rule("Adagrad", variables=2)
def _adagrad(node: Node, x: Expr, squares: Expr, rate: Expr, grad: Expr) -> list[Expr]:
    return _adagrad_v2(node, x, squares, rate, epsilon=_zero(x), grad=grad)


@_update_rule("ProximalAdagrad", variables=2)
def _proximal_adagrad(
    node: Node, x: Expr, squares: Expr, rate: Expr, l1: Expr, l2: Expr, grad: Expr
) -> list[Expr]:
    squares = _add_square(node, squares, grad)
    return [_proximal_step(x, rate / sqrt(squares), l1, l2, grad), squares]


@_update_rule("FtrlV2", variables=3)
def _ftrl_v2(
    node: Node,
    x: Expr,
    squares: Expr,
    linear: Expr,
    grad: Expr,
    rate: Expr,
    l1: Expr,
    l2: Expr,
    l2_shrinkage: Expr,
    rate_power: Expr,
) -> list[Expr]:
    """Apply FTRL-Proximal (McMahan et al., 2013), which sets x to the minimum of a running objective.

    That objective is `linear * x + (quadratic / 2 + l2) * x**2 + l1 * |x|`, where `quadratic` is the inverse
    of each element's own learning rate. With `multiply_linear_by_lr`, all of it is scaled by `rate`.
    """
    new_squares = _add_square(node, squares, grad)
    old_quadratic = squares**-rate_power
    quadratic = new_squares**-rate_power
    grad = grad + x * (l2_shrinkage * 2)
    if node.flag("multiply_linear_by_lr"):
        grad = grad * rate
        l1 = l1 * rate
        l2 = l2 * rate
    else:
        old_quadratic = old_quadratic / rate
        quadratic = quadratic / rate
    linear = linear + (grad - (quadratic - old_quadratic) * x)
    nonzero_minimum = (sign(linear) * l1 - linear) / (quadratic + l2 * 2)
    return [where(abs(linear) > l1, nonzero_minimum, 0), new_squares, linear]


@_update_rule("Ftrl", variables=3)
def _ftrl(
    node: Node,
    x: Expr,
    squares: Expr,
    linear: Expr,
    grad: Expr,
    rate: Expr,
    l1: Expr,
    l2: Expr,
    rate_power: Expr,
) -> list[Expr]:
    return _ftrl_v2(
        node, x, squares, linear, grad, rate, l1, l2, l2_shrinkage=_zero(x), rate_power=rate_power
    )
