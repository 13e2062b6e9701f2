"""ONNX Runtime's products and convolutions that have absorbed a transposition, a scale or an activation."""

from collections.abc import Callable
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.operators import clip, relu, sigmoid, tanh
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.declarations import FLOAT_TYPES, declare
from ngraph.frontends.onnx.node import Node, translates_in_f32
from ngraph.frontends.onnx.operators.convolutions import convolution
from ngraph.frontends.onnx.operators.linear_algebra import gemm
from ngraph.frontends.onnx.operators.operands import shape_with_rank, with_shape
from ngraph.frontends.positional import Invalid, activations, shape_of
from ngraph.frontends.positional.checking import one_of

_TYPES = {"T": FLOAT_TYPES}
_MATMUL_ATTRIBUTES = "alpha: float?, transA: int?, transB: int?"


class _Activation(NamedTuple):
    """An activation that a node may name, and the names of its parameters."""

    formula: Callable[..., Expr]
    parameters: tuple[str, ...] = ()


def _parametric_softplus(x: Expr, alpha: float, beta: float) -> Expr:
    return activations.softplus(x * beta) * alpha


_ACTIVATIONS = {
    "Celu": _Activation(activations.celu, ("alpha",)),
    "Elu": _Activation(activations.elu, ("alpha",)),
    "HardSigmoid": _Activation(activations.hard_sigmoid, ("alpha", "beta")),
    "LeakyRelu": _Activation(activations.leaky_relu, ("alpha",)),
    "ParametricSoftplus": _Activation(_parametric_softplus, ("alpha", "beta")),
    "Relu": _Activation(relu),
    "ScaledTanh": _Activation(activations.scaled_tanh, ("alpha", "beta")),
    "Selu": _Activation(activations.selu, ("alpha", "gamma")),
    "Sigmoid": _Activation(sigmoid),
    "Softplus": _Activation(activations.softplus),
    "Softsign": _Activation(activations.softsign),
    "Tanh": _Activation(tanh),
    "ThresholdedRelu": _Activation(activations.thresholded_relu, ("alpha",)),
}
_CONV_ACTIVATIONS = _ACTIVATIONS | {
    "Clip": _Activation(clip, ("min", "max")),
    "HardSwish": _Activation(activations.hard_swish),
}

declare(
    "com.microsoft.TransposeMatMul",
    inputs="A: T, B: T",
    outputs="Y: T",
    attributes=_MATMUL_ATTRIBUTES,
    types=_TYPES,
)
declare(
    "com.microsoft.FusedMatMul",
    inputs="A: T, B: T",
    outputs="Y: T",
    attributes=f"{_MATMUL_ATTRIBUTES}, transBatchA: int?, transBatchB: int?",
    types=_TYPES,
)


@translates_in_f32("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(node: Node) -> Expr:
    y = node.build.expr(node.build.matmul(_transposed(node, "A"), _transposed(node, "B")))
    alpha = node.number("alpha", 1)
    return y if alpha == 1 else y * alpha


def _transposed(node: Node, name: str) -> SSAValue:
    """Return an operand with its axes in MatMul's order. A vector is its own transpose."""
    x = node[name]
    rank = len(shape_of(x))
    if node.flag(f"transBatch{name}"):
        if rank < 3 or len(shape_of(node["A"])) != len(shape_of(node["B"])):
            raise Invalid(f"transBatch{name} needs operands that have the same number of axes, at least 3")
        x = node.build.move_axis(x, 0, -2)  # The rows come first, ahead of the batch axes.
    if node.flag(f"trans{name}") and rank > 1:
        x = node.build.move_axis(x, -1, -2)
    return x


declare(
    "com.microsoft.FusedGemm",
    inputs="A: T, B: T, C: T?",
    outputs="Y: T",
    attributes=f"{_MATMUL_ATTRIBUTES}, beta: float?, activation: string?, activation_alpha: float?, "
    "activation_beta: float?, activation_gamma: float?",
    types=_TYPES,
)


@translates_in_f32("com.microsoft.FusedGemm")
def fused_gemm(node: Node) -> Expr:
    shape_with_rank(node, "A", 2)
    y = gemm(node)
    if not node.has("activation"):
        return y
    formula, names = _ACTIVATIONS[one_of(list(_ACTIVATIONS), node.text("activation"), "activation")]
    parameters = [node.number(f"activation_{name}") for name in names]
    return formula(y, *parameters)


declare(
    "com.microsoft.FusedConv",
    inputs="X: T, W: T, B: T?, Z: T?",
    outputs="Y: T",
    attributes="activation: string?, activation_params: floats?, auto_pad: string?, dilations: ints?, "
    "group: int?, kernel_shape: ints?, pads: ints?, strides: ints?",
    types=_TYPES,
)


@translates_in_f32("com.microsoft.FusedConv")
def fused_conv(node: Node) -> Expr:
    """Convolve, add the bias B and the residual Z, and apply the activation."""
    y = convolution(node)
    if node.optional("Z") is not None:
        y = y + with_shape(node, "Z", shape_of(y.value))
    if not node.has("activation"):
        return y
    activation = one_of(list(_CONV_ACTIVATIONS), node.text("activation"), "activation")
    formula, names = _CONV_ACTIVATIONS[activation]
    parameters = node.numbers("activation_params", [])
    if len(parameters) != len(names):
        raise Invalid(f"{activation} takes {len(names)} activation_params, but has {len(parameters)}")
    return formula(y, *parameters)
