"""ONNX Runtime's forms of GELU."""

from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.declarations import FLOAT_TYPES, declare
from ngraph.frontends.onnx.node import Node, translates_in_f32
from ngraph.frontends.onnx.operators.operands import add_bias
from ngraph.frontends.positional import activations

_TYPES = {"T": FLOAT_TYPES}

declare("com.microsoft.Gelu", inputs="X: T", outputs="Y: T", types=_TYPES)
declare("com.microsoft.BiasGelu", inputs="A: T, B: T", outputs="C: T", types=_TYPES)
declare("com.microsoft.FastGelu", inputs="X: T, bias: T?", outputs="Y: T", types=_TYPES)
declare("com.microsoft.QuickGelu", inputs="X: T", outputs="Y: T", attributes="alpha: float?", types=_TYPES)


@translates_in_f32("com.microsoft.Gelu")
def gelu(node: Node) -> Expr:
    return activations.gelu(node.expr("X"))


@translates_in_f32("com.microsoft.BiasGelu")
def bias_gelu(node: Node) -> Expr:
    return activations.gelu(add_bias(node, node.expr("A"), "B"))


@translates_in_f32("com.microsoft.FastGelu")
def fast_gelu(node: Node) -> Expr:
    return activations.gelu(add_bias(node, node.expr("X"), "bias"), approximate=True)


@translates_in_f32("com.microsoft.QuickGelu")
def quick_gelu(node: Node) -> Expr:
    return activations.silu(node.expr("X"), node.number("alpha", 1.702))
