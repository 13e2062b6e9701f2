"""TensorFlow's activations, and the gradient ops of elementwise functions."""

from collections.abc import Callable

from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import type_of
from ngraph.frontends.positional import formulas
from ngraph.frontends.positional.checking import shaped
from ngraph.frontends.positional.formulas import SELU_ALPHA, SELU_GAIN
from ngraph.frontends.tensorflow.node import Node, computes, translates


@translates("Relu")
def relu(node: Node) -> SSAValue:
    return node.build.apply("relu", node[0])


@translates("Relu6")
def relu6(node: Node) -> SSAValue:
    return node.build.apply("min", relu(node), 6)


@computes("LeakyRelu")
def leaky_relu(node: Node) -> SSAValue:
    f, x = node.build.apply, node[0]
    return f("where", f("greater", x, 0), x, f("mul", x, node.number("alpha", 0.2)))


@computes("Elu")
def elu(node: Node) -> SSAValue:
    return formulas.elu(node.build.named, node[0], 1)


@computes("Selu")
def selu(node: Node) -> SSAValue:
    return formulas.elu(node.build.named, node[0], SELU_ALPHA, gain=SELU_GAIN)


@computes("Softplus")
def softplus(node: Node) -> SSAValue:
    return formulas.softplus(node.build.named, node[0])


@computes("Softsign")
def softsign(node: Node) -> SSAValue:
    return formulas.softsign(node.build.named, node[0])


# Gradients. Each takes the cotangent g, and either the function's operand x or its result y.


def _square(f: Callable[..., SSAValue], x: SSAValue) -> SSAValue:
    return f("mul", x, x)


_COTANGENT_FIRST: dict[str, Callable[..., SSAValue]] = {
    "ReluGrad": lambda f, g, x: f("where", f("greater", x, 0), g, 0),
    "Relu6Grad": lambda f, g, x: f("where", f("and", f("greater", x, 0), f("less", x, 6)), g, 0),
    "EluGrad": lambda f, g, y: f("where", f("less", y, 0), f("mul", g, f("add", y, 1)), g),
    "SeluGrad": lambda f, g, y: f(
        "mul", g, f("where", f("less", y, 0), f("add", y, SELU_ALPHA * SELU_GAIN), SELU_GAIN)
    ),
    "SoftplusGrad": lambda f, g, x: f("mul", g, f("sigmoid", x)),
    "SoftsignGrad": lambda f, g, x: f("div", g, _square(f, f("add", f("abs", x), 1))),
}
_COTANGENT_LAST: dict[str, Callable[..., SSAValue]] = {
    "SigmoidGrad": lambda f, y, g: f("mul", g, f("mul", y, f("sub", 1, y))),
    "TanhGrad": lambda f, y, g: f("mul", g, f("sub", 1, _square(f, y))),
    "SqrtGrad": lambda f, y, g: f("div", f("mul", g, 0.5), y),
    "RsqrtGrad": lambda f, y, g: f("mul", f("mul", f("mul", g, y), _square(f, y)), -0.5),
    **dict.fromkeys(("ReciprocalGrad", "InvGrad"), lambda f, y, g: f("neg", f("mul", g, _square(f, y)))),
}
_GRADIENTS = _COTANGENT_FIRST | _COTANGENT_LAST


def _pair(node: Node) -> list[SSAValue]:
    return [node[0], shaped(node.build, node[1], "input 1", type_of(node[0]).data.axes)]


@computes(*_GRADIENTS)
def gradient(node: Node) -> SSAValue:
    return _GRADIENTS[node.op](node.build.named.apply, *_pair(node))


@computes("LeakyReluGrad")
def leaky_relu_gradient(node: Node) -> SSAValue:
    f, (g, x) = node.build.named.apply, _pair(node)
    return f("where", f("greater", x, 0), g, f("mul", g, node.number("alpha", 0.2)))
