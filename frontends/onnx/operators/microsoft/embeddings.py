"""BERT's embedding layer as one operator: the normalized sum of word, position and segment embeddings."""

from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.declarations import BYTE_TYPES, declare
from ngraph.frontends.onnx.node import Node, translates, translates_in_f32
from ngraph.frontends.onnx.operators.microsoft.normalization import DEFAULT_EPSILON
from ngraph.frontends.onnx.operators.operands import (
    are_given_together,
    shape_with_rank,
    with_shape,
)
from ngraph.frontends.positional import normalization, shape_of
from ngraph.frontends.positional.quantization import dequantize
from ngraph.frontends.positional.selection import take_from_start
from ngraph.support.dtypes import I32

_Decoder = Callable[[str, SSAValue], SSAValue]
"""A function that turns some elements of the weight of this name into floats."""

declare(
    "com.microsoft.EmbedLayerNormalization",
    inputs="input_ids: int32, segment_ids: int32?, word_embedding: T, position_embedding: T, "
    "segment_embedding: T?, gamma: T, beta: T, mask: int32?, position_ids: int32?",
    outputs="output: T, mask_index: int32?, embedding_sum: T?",
    attributes="epsilon: float?, mask_index_type: int?",
    types={"T": "float16 float"},
)


@translates_in_f32("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(node: Node) -> Sequence[Expr | SSAValue]:
    node.flag("mask_index_type")  # It says only whether the node has a second output.
    batch, steps = shape_with_rank(node, "input_ids", 2)
    positions = None
    if node.optional("position_ids") is not None:
        rows, _ = shape_with_rank(node, "position_ids", 2)
        positions = with_shape(node, "position_ids", [1 if rows == 1 else batch, steps])
    y, total = _embed(node, positions, lambda _, values: values)
    return [y, _mask_index(node), total]


declare(
    "com.microsoft.QEmbedLayerNormalization",
    inputs="input_ids: int32, segment_ids: int32?, word_embedding: Q, position_embedding: Q, "
    "segment_embedding: Q?, gamma: Q, beta: Q, mask: int32?, word_embedding_scale: float, "
    "position_embedding_scale: float, segment_embedding_scale: float?, gamma_scale: float, "
    "beta_scale: float, word_embedding_zero_point: Q, position_embedding_zero_point: Q, "
    "segment_embedding_zero_point: Q?, gamma_zero_point: Q, beta_zero_point: Q",
    outputs="output: float, mask_index: int32",
    attributes="epsilon: float?",
    types={"Q": BYTE_TYPES},
)


@translates("com.microsoft.QEmbedLayerNormalization")
def quantized_embed_layer_normalization(node: Node) -> Sequence[Expr | SSAValue]:
    def decode(name: str, codes: SSAValue) -> SSAValue:
        return dequantize(node.build, codes, node.scalar(f"{name}_scale"), node.scalar(f"{name}_zero_point"))

    are_given_together(node, "segment_ids", "segment_embedding_scale", "segment_embedding_zero_point")
    y, _ = _embed(node, None, decode)
    return [y, _mask_index(node)]


def _embed(node: Node, positions: SSAValue | None, decode: _Decoder) -> tuple[Expr, Expr]:
    """Return the normalized sum of the embeddings, and the sum itself. Positions count from 0 by default."""
    build = node.build
    batch, steps = shape_with_rank(node, "input_ids", 2)
    _, width = shape_with_rank(node, "word_embedding", 2)

    def look_up(name: str, indices: SSAValue) -> Expr:
        rows, _ = shape_with_rank(node, name, 2)
        table = with_shape(node, name, [rows, width])
        return build.expr(decode(name, take_from_start(build, table, indices, axis=0)))

    if positions is None:
        longest, _ = shape_with_rank(node, "position_embedding", 2)
        build.evaluator.require(longest - steps, f"it has {steps} tokens, but only {longest} positions")
        positions = build.arange(steps, I32)
    total = look_up("word_embedding", node["input_ids"]) + look_up("position_embedding", positions)
    if are_given_together(node, "segment_ids", "segment_embedding"):
        total = total + look_up("segment_embedding", with_shape(node, "segment_ids", [batch, steps]))

    over = build.axes_at(total.value, [-1])
    epsilon = node.number("epsilon", DEFAULT_EPSILON)
    normalized = build.expr(normalization.normalize(build.named, total.value, over, epsilon))
    gamma = decode("gamma", with_shape(node, "gamma", [width]))
    beta = decode("beta", with_shape(node, "beta", [width]))
    return normalized * gamma + beta, total


def _mask_index(node: Node) -> SSAValue:
    """Return the number of ones in each row of the mask, or zeros if there is no mask."""
    build = node.build
    shape = shape_of(node["input_ids"])
    if node.optional("mask") is None:
        return build.full(shape[:1], 0, I32)
    is_token = build.expr(with_shape(node, "mask", shape)) == 1
    return build.reduce("sum", is_token.cast(I32).value, [1], keep=False)
