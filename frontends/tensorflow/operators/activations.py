"""TensorFlow's activations, and the gradient ops of elementwise functions."""

from collections.abc import Callable

from ngraph.dialects.operators import relu, sigmoid, where
from ngraph.dialects.tensor_axes import Expr, type_of
from ngraph.frontends.positional import activations
from ngraph.frontends.positional.activations import SELU_ALPHA, SELU_GAIN
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.formulas import Formula
from ngraph.frontends.tensorflow.node import Node, translates, translates_in_f32

_EXACT_ACTIVATIONS: dict[str, Formula] = {"Relu": relu, "Relu6": activations.relu6}
"""The activations that never round, and so need no widening of 16-bit floats."""
_ROUNDING_ACTIVATIONS: dict[str, Formula] = {
    "Elu": activations.elu,
    "Selu": activations.selu,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
}
_DEFAULT_LEAKY_SLOPE = 0.2


@translates(*_EXACT_ACTIVATIONS)
def exact_activation(node: Node) -> Expr:
    return _EXACT_ACTIVATIONS[node.op](node.expr(0))


@translates_in_f32(*_ROUNDING_ACTIVATIONS)
def rounding_activation(node: Node) -> Expr:
    return _ROUNDING_ACTIVATIONS[node.op](node.expr(0))


@translates_in_f32("LeakyRelu")
def leaky_relu(node: Node) -> Expr:
    slope = node.number("alpha", _DEFAULT_LEAKY_SLOPE)
    # In TensorFlow the gradient at exactly 0 is the slope, and not 1.
    return activations.leaky_relu(node.expr(0), slope, leaks_at_zero=True)


# Gradients. Each takes the cotangent g, and either the function's operand x or its result y.


def sigmoid_vjp(y: Expr, g: Expr) -> Expr:
    return g * (y * (1 - y))


def tanh_vjp(y: Expr, g: Expr) -> Expr:
    return g * (1 - y * y)


def _square(x: Expr) -> Expr:
    return x * x


_COTANGENT_FIRST: dict[str, Callable[[Expr, Expr], Expr]] = {
    "ReluGrad": lambda g, x: where(x > 0, g, 0),
    "Relu6Grad": lambda g, x: where((x > 0) & (x < 6), g, 0),
    "EluGrad": lambda g, y: where(y < 0, g * (y + 1), g),
    "SeluGrad": lambda g, y: g * where(y < 0, y + SELU_ALPHA * SELU_GAIN, SELU_GAIN),
    "SoftplusGrad": lambda g, x: g * sigmoid(x),
    "SoftsignGrad": lambda g, x: g / _square(abs(x) + 1),
}
_COTANGENT_LAST: dict[str, Callable[[Expr, Expr], Expr]] = {
    "SigmoidGrad": sigmoid_vjp,
    "TanhGrad": tanh_vjp,
    "SqrtGrad": lambda y, g: g * 0.5 / y,
    "RsqrtGrad": lambda y, g: g * y * _square(y) * -0.5,
    "ReciprocalGrad": lambda y, g: -(g * _square(y)),
    "InvGrad": lambda y, g: -(g * _square(y)),
}
_GRADIENTS = _COTANGENT_FIRST | _COTANGENT_LAST


def _inputs_of_one_shape(node: Node) -> tuple[Expr, Expr]:
    """Return a gradient op's two inputs, which do not broadcast."""
    second = expect_axes(node.build, node[1], "input 1", type_of(node[0]).data.axes)
    return node.expr(0), node.build.expr(second)


@translates_in_f32(*_GRADIENTS)
def gradient(node: Node) -> Expr:
    return _GRADIENTS[node.op](*_inputs_of_one_shape(node))


@translates_in_f32("LeakyReluGrad")
def leaky_relu_gradient(node: Node) -> Expr:
    g, x = _inputs_of_one_shape(node)
    return where(x > 0, g, g * node.number("alpha", _DEFAULT_LEAKY_SLOPE))
