"""ONNX Runtime's layer normalizations. A *simplified* one is an RMS norm, which subtracts no mean."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.operators import sqrt
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.declarations import FLOAT_TYPES, declare
from ngraph.frontends.onnx.node import Node, translates_in_f32
from ngraph.frontends.onnx.operators.normalization import inverse_rms_statistic, rms_normalization
from ngraph.frontends.onnx.operators.operands import add_bias, per_feature, shape_with_rank
from ngraph.frontends.positional import dtype_of, normalization, shape_of

DEFAULT_EPSILON = 1e-12
"""The default epsilon of the fused normalizations, which is BERT's."""

_SKIP_TYPES = {"T": "float16 bfloat16 float"}
_SKIP_OUTPUTS = "output: T, mean: float?, inv_std_var: float?, input_skip_bias_sum: T?"

# ONNX Runtime writes this operator in the standard domain, though no opset has it.
declare(
    "SimplifiedLayerNormalization",
    inputs="X: T, scale: V",
    outputs="Y: V, inv_std_var: U?",
    attributes="axis: int?, epsilon: float?, stash_type: int?",
    types={"T": FLOAT_TYPES, "V": FLOAT_TYPES, "U": "float double"},
)


@translates_in_f32("SimplifiedLayerNormalization")
def simplified_layer_normalization(node: Node) -> Sequence[Expr | SSAValue]:
    y = rms_normalization(node)
    if not node.is_output_used(1):
        return [y]
    return [y, inverse_rms_statistic(node)]


def _skip_sum(node: Node) -> Expr:
    """Return the sum of the input, the skip connection and the optional bias."""
    shape_with_rank(node, "input", 2, 3)
    skip = node.build.fit_to_broadcast(node["skip"], node["input"])
    return add_bias(node, node.expr("input") + skip, "bias")


declare(
    "com.microsoft.SkipLayerNormalization",
    inputs="input: T, skip: T, gamma: T, beta: T?, bias: T?",
    outputs=_SKIP_OUTPUTS,
    attributes="epsilon: float?",
    types=_SKIP_TYPES,
)


@translates_in_f32("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(node: Node) -> Sequence[Expr | SSAValue | None]:
    build = node.build
    epsilon = node.number("epsilon", DEFAULT_EPSILON)
    total = _skip_sum(node)
    over = build.axes_at(total.value, [-1])
    normalized = build.expr(normalization.normalize(build.named, total.value, over, epsilon))
    y = add_bias(node, normalized * per_feature(node, "gamma", total), "beta")
    if not (node.is_output_used(1) or node.is_output_used(2)):
        return [y, None, None, total]
    mean, variance = normalization.moments(build.named, total.value, over)
    inverse_deviation = 1 / sqrt(build.expr(variance) + epsilon)
    return [y, build.unsqueeze(mean, [-1]), build.unsqueeze(inverse_deviation.value, [-1]), total]


declare(
    "com.microsoft.SkipSimplifiedLayerNormalization",
    inputs="input: T, skip: T, gamma: T, bias: T?",
    outputs=_SKIP_OUTPUTS,
    attributes="epsilon: float?",
    types=_SKIP_TYPES,
)


@translates_in_f32("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(node: Node) -> Sequence[Expr | SSAValue]:
    build = node.build
    epsilon = node.number("epsilon", DEFAULT_EPSILON)
    total = _skip_sum(node)
    over = build.axes_at(total.value, [-1])
    inverse_rms = build.unsqueeze(normalization.inverse_rms(build.named, total.value, over, epsilon), [-1])
    y = total * inverse_rms * per_feature(node, "gamma", total)
    mean = build.full(shape_of(inverse_rms), 0, dtype_of(inverse_rms))
    return [y, mean, inverse_rms, total]
