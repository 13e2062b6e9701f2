"""ONNX Runtime's Attention, QAttention and MultiHeadAttention, whose caches grow by concatenation.

A padding mask does not hide a key. It adds `mask_filter_value` to the key's score, as BERT does.
"""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.declarations import BYTE_TYPES, declare
from ngraph.frontends.onnx.node import Node, translates_in_f32
from ngraph.frontends.onnx.operators.heads import Scoring, attend, head_count, merge_heads, split_heads
from ngraph.frontends.onnx.operators.microsoft.quantized_products import Quantized, scaled_matmul
from ngraph.frontends.onnx.operators.operands import (
    add_bias,
    are_given_together,
    broadcastable,
    optional_scalar,
    shape_with_rank,
    with_shape,
)
from ngraph.frontends.positional import Invalid, dtype_of, shape_of
from ngraph.frontends.positional.rearranging import divide_exactly
from ngraph.support.dtypes import I32

_FLOATS = "float16 bfloat16 float"
_ATTRIBUTES = "num_heads: int, mask_filter_value: float?, scale: float?, unidirectional: int?"
_DEFAULT_MASK_FILTER = -10000


# Masks.


def _is_unpadded(node: Node, name: str, batch: Length, queries: Length, keys: Length) -> Expr:
    """Return a padding mask of any form as bools, which broadcast to [batch, heads, queries, keys]."""
    build = node.build
    shape = shape_with_rank(node, name, 1, 2, 3)
    if len(shape) > 1:
        mask = build.unsqueeze(node[name], [1, 2] if len(shape) == 2 else [1])
        return build.expr(broadcastable(node, name, mask, [batch, 1, queries, keys])) > 0

    # A vector starts with the end of each sequence. Next come either the starts, or offsets that only the
    # packed kernels of a GPU read.
    has_starts = shape[0] == 2 * batch
    has_offsets = shape[0] == 3 * batch + 2
    bounds = node[name] if has_starts or has_offsets else with_shape(node, name, [batch])

    def bound(first: Length) -> SSAValue:
        (axis,) = build.axes_at(bounds, [0])
        return build.unsqueeze(build.named.slice(bounds, axis, first, batch), [1, 2, 3])

    positions = build.expr(build.arange(keys, I32))
    is_unpadded = positions < bound(0)
    if has_starts:
        is_unpadded = is_unpadded & (positions >= bound(batch))
    return is_unpadded


def _attend(
    node: Node, query: SSAValue, key: SSAValue, value: SSAValue, mask: str, bias: SSAValue | None
) -> SSAValue:
    """Attend with the node's scale and causality, the padding mask of this name, and an attention bias."""
    build = node.build
    batch, heads, queries, _ = shape_of(query)
    keys = shape_of(key)[2]
    biases = []
    if bias is not None:
        shape_with_rank(node, "attention_bias", 4)
        biases.append(broadcastable(node, "attention_bias", bias, [batch, heads, queries, keys]))
    if node.optional(mask) is not None:
        penalty = build.full([], node.number("mask_filter_value", _DEFAULT_MASK_FILTER), dtype_of(query))
        biases.append(where(_is_unpadded(node, mask, batch, queries, keys), 0, penalty).value)
    # The queries are the last of the keys' steps.
    highest = keys - queries if node.flag("unidirectional") else None
    scoring = Scoring(node.number("scale", 0), biases=biases, highest=highest)
    return merge_heads(build, attend(build, query, key, value, scoring))


# Self-attention that includes the projection of its input.

declare(
    "com.microsoft.Attention",
    inputs="input: T, weights: T, bias: T?, mask_index: int32?, past: T?, attention_bias: T?, "
    "past_sequence_length: int32?",
    outputs="output: T, present: T?",
    attributes=f"{_ATTRIBUTES}, qkv_hidden_sizes: ints?, do_rotary: int?, rotary_embedding_dim: int?, "
    "past_present_share_buffer: int?",
    types={"T": _FLOATS},
    unsupported="past_sequence_length",
    fixed={"do_rotary": 0, "rotary_embedding_dim": 0, "past_present_share_buffer": 0},
)


@translates_in_f32("com.microsoft.Attention")
def attention(node: Node) -> Sequence[SSAValue]:
    shape_with_rank(node, "input", 3)
    shape_with_rank(node, "weights", 2)
    projected = node.build.expr(node.build.matmul(node["input"], node["weights"]))
    return _self_attention(node, projected, node.optional("attention_bias"))


declare(
    "com.microsoft.QAttention",
    inputs="input: A, weight: W, bias: T, input_scale: T, weight_scale: T, mask_index: int32?, "
    "input_zero_point: A?, weight_zero_point: W?, past: T?",
    outputs="output: T, present: T?",
    attributes=f"{_ATTRIBUTES}, do_rotary: int?, past_present_share_buffer: int?",
    types={"A": BYTE_TYPES, "W": BYTE_TYPES, "T": "float16 float"},
    fixed={"do_rotary": 0, "past_present_share_buffer": 0},
)


@translates_in_f32("com.microsoft.QAttention")
def quantized_attention(node: Node) -> Sequence[SSAValue]:
    shape_with_rank(node, "input", 3)
    shape_with_rank(node, "weight", 2)
    x = Quantized(node["input"], node.scalar("input_scale"), optional_scalar(node, "input_zero_point"))
    weight = Quantized(node["weight"], node["weight_scale"], node.optional("weight_zero_point"))
    return _self_attention(node, scaled_matmul(node.build, x, weight), attention_bias=None)


def _projection_widths(node: Node, total: Length) -> Sequence[Length]:
    """Return how many of the projection's columns belong to the queries, the keys and the values."""
    widths = node.integers("qkv_hidden_sizes", [])
    if not widths:
        message = f"cannot divide the weights' {total} columns among queries, keys and values"
        return [divide_exactly(node.build, total, 3, message)] * 3
    if len(widths) != 3 or widths[0] != widths[1] or min(widths) < 1:
        raise Invalid(f"qkv_hidden_sizes must be 3 positive sizes, the first two equal, but is {widths}")
    return widths


def _self_attention(node: Node, projected: Expr, attention_bias: SSAValue | None) -> Sequence[SSAValue]:
    """Attend, given the queries, keys and values side by side. The cache stacks its keys on its values."""
    build = node.build
    heads = head_count(node)
    packed = add_bias(node, projected, "bias").value
    parts = build.split(packed, -1, _projection_widths(node, shape_of(packed)[-1]))
    query, key, value = (split_heads(build, part, heads) for part in parts)
    has_past = node.optional("past") is not None
    if has_past or node.is_output_used(1):
        value = build.fit(value, shape_of(key), "with past or present, keys and values must have one size")
    if has_past:
        batch, _, _, features = shape_of(key)
        past_steps = shape_with_rank(node, "past", 5)[3]
        past = with_shape(node, "past", [2, batch, heads, past_steps, features])
        past_key, past_value = build.unstack(past, 0, 2)
        key = build.concat([past_key, key], 2)
        value = build.concat([past_value, value], 2)
    y = _attend(node, query, key, value, "mask_index", attention_bias)
    if not node.is_output_used(1):
        return [y]
    return [y, build.stack([key, value], 0)]


# Attention on queries, keys and values that are already projected.

declare(
    "com.microsoft.MultiHeadAttention",
    inputs="query: T, key: T?, value: T?, bias: T?, key_padding_mask: int32?, attention_bias: T?, "
    "past_key: T?, past_value: T?, past_sequence_length: int32?, cache_indirection: int32?",
    outputs="output: T, present_key: T?, present_value: T?, qk: T?",
    attributes=_ATTRIBUTES,
    types={"T": _FLOATS},
    unsupported="past_sequence_length cache_indirection qk",
)


@translates_in_f32("com.microsoft.MultiHeadAttention")
def multi_head_attention(node: Node) -> Sequence[SSAValue]:
    build = node.build
    query, key, value = _by_head(node)
    batch, heads, queries, features = shape_of(query)
    keys = shape_of(key)[2]
    key = build.fit(key, [batch, heads, keys, features], "the key's batch, heads or size are not the query's")
    value_shape = [batch, heads, keys, shape_of(value)[3]]
    value = build.fit(value, value_shape, "the value's batch, heads or steps are not the key's")
    if node.flag("unidirectional"):
        build.evaluator.require_equal(queries, keys, "unidirectional needs as many new keys as queries")
    if node.optional("bias") is not None:
        query, key, value = _add_projection_biases(node, query, key, value)
    if are_given_together(node, "past_key", "past_value"):
        past_steps = shape_with_rank(node, "past_key", 4)[2]
        key = _after_past(node, "past_key", past_steps, key)
        value = _after_past(node, "past_value", past_steps, value)
    return [_attend(node, query, key, value, "key_padding_mask", node.optional("attention_bias")), key, value]


def _by_head(node: Node) -> list[SSAValue]:
    """Return the queries, keys and values, from any of their layouts, as [batch, heads, steps, features]."""
    heads = head_count(node)
    if node.optional("key") is None and node.optional("value") is None:
        return _unpack(node, "query", heads, count=3)
    shape_with_rank(node, "query", 3)
    query = split_heads(node.build, node["query"], heads)
    if node.optional("value") is None:
        return [query, *_unpack(node, "key", heads, count=2)]
    rank = len(shape_with_rank(node, "key", 3, 4))
    shape_with_rank(node, "value", rank)
    if rank == 4:
        return [query, node["key"], node["value"]]
    return [query, split_heads(node.build, node["key"], heads), split_heads(node.build, node["value"], heads)]


def _unpack(node: Node, name: str, heads: int, count: int) -> list[SSAValue]:
    """Take apart an input with the axes [batch, steps, heads, count, features]."""
    batch, steps, _, _, features = shape_with_rank(node, name, 5)
    packed = with_shape(node, name, [batch, steps, heads, count, features])
    return node.build.unstack(node.build.transpose(packed, [3, 0, 2, 1, 4]), 0, count)


def _add_projection_biases(node: Node, *operands: SSAValue) -> list[SSAValue]:
    """Add their parts of the bias to the queries, the keys and the values."""
    build = node.build
    heads = head_count(node)
    widths = [heads * shape_of(x)[3] for x in operands]
    biases = build.split(with_shape(node, "bias", [sum(widths)]), 0, widths)
    biased = []
    for x, bias in zip(operands, biases, strict=True):
        biased.append(build.apply("add", x, build.reshape(bias, [heads, 1, shape_of(x)[3]])))
    # Keys and values that come split by head are from a cache, so they already include their biases.
    given_key = node.optional("key")
    if given_key is not None and len(shape_of(given_key)) == 4:
        return [biased[0], *operands[1:]]
    return biased


def _after_past(node: Node, name: str, past_steps: Length, x: SSAValue) -> SSAValue:
    batch, heads, _, features = shape_of(x)
    return node.build.concat([with_shape(node, name, [batch, heads, past_steps, features]), x], 2)
