"""ONNX Runtime's GroupQueryAttention, which language models use for both the prompt and each later token.

Each sequence of the batch has its own length, `seqlens_k + 1`, which counts the new steps. They are written
into the cache after the sequence's earlier steps. A cache shorter than `total_sequence_length` grows to it.
"""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.operators import clip, maximum, where
from ngraph.dialects.symbolic import lengths as symbolic
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.declarations import declare
from ngraph.frontends.onnx.node import Node, translates_in_f32
from ngraph.frontends.onnx.operators.heads import Scoring, attend, head_count, merge_heads, split_heads
from ngraph.frontends.onnx.operators.microsoft.rotary import rotate
from ngraph.frontends.onnx.operators.operands import (
    are_given_together,
    broadcastable,
    shape_with_rank,
    with_shape,
)
from ngraph.frontends.positional import Invalid, dtype_of, shape_of
from ngraph.support.dtypes import I64

_NO_WINDOW = -1

declare(
    "com.microsoft.GroupQueryAttention",
    inputs="query: T, key: T?, value: T?, past_key: T?, past_value: T?, seqlens_k: int32, "
    "total_sequence_length: int32, cos_cache: T?, sin_cache: T?, position_ids: int64?, attention_bias: T?, "
    "head_sink: T?, k_scale: float?, v_scale: float?, q_norm_weight: T?, k_norm_weight: T?, "
    "query_seqlens: int32?",
    outputs="output: T, present_key: T?, present_value: T?, output_qk: T?",
    # The epsilons belong to the unsupported norm weights, and mean nothing without them.
    attributes="num_heads: int, kv_num_heads: int, causal: int?, do_rotary: int?, local_window_size: int?, "
    "rotary_interleaved: int?, scale: float?, smooth_softmax: int?, softcap: float?, qk_output: int?, "
    "sliding_window_cache: int?, k_quant_type: string?, v_quant_type: string?, kv_cache_bit_width: int?, "
    "qk_norm_epsilon: float?, q_norm_epsilon: float?, k_norm_epsilon: float?",
    types={"T": "float16 bfloat16 float"},
    unsupported="k_scale v_scale q_norm_weight k_norm_weight query_seqlens output_qk",
    fixed={
        "qk_output": 0,
        "sliding_window_cache": 0,
        "k_quant_type": "NONE",
        "v_quant_type": "NONE",
        "kv_cache_bit_width": 0,
    },
)


@translates_in_f32("com.microsoft.GroupQueryAttention")
def group_query_attention(node: Node) -> Sequence[SSAValue]:
    build = node.build
    query, key, value = _by_head(node)
    batch, heads, steps, _ = shape_of(query)
    total = build.evaluator.length(node.integer_input("total_sequence_length"))
    ends = _sequence_ends(node, batch, total)
    # A prompt that is padded on the right is shorter than its steps, and starts at 0 like the others.
    starts = maximum(ends - build.evaluator.tensor(steps), 0)
    positions = starts + build.arange(steps, I64)

    if node.flag("do_rotary"):
        rotary_positions = _rotary_positions(node, positions, total)
        query = rotate(node, query, rotary_positions, node.flag("rotary_interleaved"))
        key = rotate(node, key, rotary_positions, node.flag("rotary_interleaved"))
    if are_given_together(node, "past_key", "past_value"):
        key = _updated_cache(node, "past_key", key, starts, total)
        value = _updated_cache(node, "past_value", value, starts, total)
    else:
        message = "without past_key, total_sequence_length must be the number of queries"
        build.evaluator.require_equal(total, steps, message)

    capacity = shape_of(key)[2]
    scoring = Scoring(
        scale=node.number("scale", 0),
        soft_cap=_soft_cap(node),
        biases=_biases(node, [batch, heads, steps, total], capacity),
        conditions=[_is_visible(node, positions, ends, capacity)],
        sinks=_sinks(node, heads),
        is_safe=True,
    )
    return [merge_heads(build, attend(build, query, key, value, scoring)), key, value]


def _by_head(node: Node) -> list[SSAValue]:
    """Return the new queries, keys and values as [batch, heads, steps, features]. They may be packed."""
    build = node.build
    heads = head_count(node)
    key_heads = head_count(node, "kv_num_heads")
    if heads % key_heads:
        raise Invalid(f"num_heads must be a multiple of kv_num_heads, but they are {heads} and {key_heads}")
    batch, steps, _ = shape_with_rank(node, "query", 3)
    if not are_given_together(node, "key", "value"):
        packed = split_heads(build, node["query"], heads + 2 * key_heads)
        return build.split(packed, 1, [heads, key_heads, key_heads])
    query = split_heads(build, node["query"], heads)
    shape = [batch, steps, key_heads * shape_of(query)[3]]
    key = split_heads(build, with_shape(node, "key", shape), key_heads)
    value = split_heads(build, with_shape(node, "value", shape), key_heads)
    return [query, key, value]


def _sequence_ends(node: Node, batch: Length, total: Length) -> Expr:
    """Return each sequence's length after this call, as [batch, 1]."""
    build = node.build
    # Exporters sum the attention mask along its steps, and some keep that axis.
    rank = len(shape_with_rank(node, "seqlens_k", 1, 2))
    last_positions = with_shape(node, "seqlens_k", [batch, 1][:rank])
    ends = build.expr(build.reshape(last_positions, [batch, 1])).cast(I64) + 1
    is_valid = (ends > 0) & (ends <= build.evaluator.tensor(total))
    build.evaluator.check(is_valid.value, "seqlens_k must be from 0 to total_sequence_length - 1")
    return ends


def _rotary_positions(node: Node, positions: Expr, total: Length) -> SSAValue:
    """Return the position by which each new step is rotated, which is by default its place in the cache."""
    if node.optional("position_ids") is None:
        return positions.value
    build = node.build
    batch, steps = shape_of(positions.value)
    given = with_shape(node, "position_ids", [batch, steps])
    # In a prompt, the operator counts on from the very first id and reads no other.
    first = build.slice(build.slice(given, 0, 0, 1), 1, 0, 1)
    counted = build.expr(build.arange(steps, I64)) + first
    is_prompt = build.expr(build.evaluator.tensor(total - steps)) == 0
    return where(is_prompt, counted, given).value


def _updated_cache(node: Node, name: str, new: SSAValue, starts: Expr, total: Length) -> SSAValue:
    """Return a cache that has each sequence's earlier steps, then its new ones, and then zeros."""
    build = node.build
    batch, heads, steps, features = shape_of(new)
    past_steps = shape_with_rank(node, "past_key", 4)[2]
    past = with_shape(node, name, [batch, heads, past_steps, features])
    message = (
        f"total_sequence_length is {total}, but there are {steps} new steps and {past_steps} cached ones"
    )
    build.evaluator.require(total - steps, message)
    build.evaluator.require(past_steps + steps - total, message)

    capacity = symbolic.maximum(past_steps, total)
    (step_axis,) = build.axes_at(past, [2])
    grown = build.named.pad(past, step_axis, before=0, after=capacity - past_steps, fill=0)
    # This is the number of the new step that belongs in each row of the cache.
    offsets = build.expr(build.arange(capacity, I64)) - starts
    nearest = clip(offsets, 0, build.evaluator.tensor(steps - 1))
    placed = build.move_axis(
        build.gather(build.move_axis(new, 1, 2), [nearest.value], first=1, batch=1), 1, 2
    )
    offsets = build.expr(build.unsqueeze(offsets.value, [1, 3]))
    return where(offsets < 0, grown, where(offsets < build.evaluator.tensor(steps), placed, 0)).value


def _is_visible(node: Node, positions: Expr, ends: Expr, capacity: Length) -> SSAValue:
    """Tell whether each query may see each row of the cache. A window counts the query's own step."""
    build = node.build
    is_causal = node.flag("causal", True)
    window = node.integer("local_window_size", _NO_WINDOW)
    if window != _NO_WINDOW and (window < 1 or not is_causal):
        raise Invalid(f"local_window_size is {window}, but must be -1, or positive in causal attention")
    key_positions = build.expr(build.arange(capacity, I64))
    query_positions = build.expr(build.unsqueeze(positions.value, [1, 3]))
    is_visible = key_positions < build.unsqueeze(ends.value, [1, 3])
    if is_causal:
        is_visible = is_visible & (key_positions <= query_positions)
    if window != _NO_WINDOW:
        is_visible = is_visible & (key_positions > query_positions - window)
    return is_visible.value


def _biases(node: Node, shape: Sequence[Length], capacity: Length) -> list[SSAValue]:
    """Return the attention bias, if there is one, extended over the rows of the cache that are not in use."""
    if node.optional("attention_bias") is None:
        return []
    *outer, _ = shape_with_rank(node, "attention_bias", 4)
    total = shape[-1]
    bias = broadcastable(node, "attention_bias", with_shape(node, "attention_bias", [*outer, total]), shape)
    (key_axis,) = node.build.axes_at(bias, [-1])
    return [node.build.named.pad(bias, key_axis, before=0, after=capacity - total, fill=0)]


def _soft_cap(node: Node) -> float:
    soft_cap = node.number("softcap", 0)
    if not soft_cap >= 0:  # NaN is refused too.
        raise Invalid(f"softcap cannot be negative, but is {soft_cap}")
    return soft_cap


def _sinks(node: Node, heads: Length) -> SSAValue | None:
    """Return each head's attention sink. A smooth softmax adds 1 to its divisor, as a sink of 0 does."""
    if node.optional("head_sink") is not None:
        return with_shape(node, "head_sink", [heads])
    if node.integer("smooth_softmax", 0) == 1:  # It is off at 0, and at its default of -1.
        return node.build.full([heads], 0, dtype_of(node["query"]))
    return None
