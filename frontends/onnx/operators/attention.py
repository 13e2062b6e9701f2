"""ONNX's Attention, as one `axes.attention`. The standard's definition keeps every score in memory."""

import math
from collections.abc import Sequence

from onnx import TensorProto
from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length
from ngraph.frontends.onnx.node import Node, translates_in_f32
from ngraph.frontends.onnx.operators.heads import Scoring, attend, head_count, merge_heads, split_heads
from ngraph.frontends.onnx.operators.operands import (
    are_given_together,
    broadcastable,
    shape_with_rank,
    with_shape,
)
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, shape_of
from ngraph.frontends.positional.values import Value
from ngraph.support.dtypes import BOOL, F32, I64

_SCORES_OUTPUT = 3
_LENGTHS_INPUT = 6
_FIRST_OPSET_TO_PAD_MASKS = 24
_NO_WINDOW = -1


@translates_in_f32("Attention")
def attention(node: Node) -> Sequence[Value]:
    build = node.build
    if _needs_definition(node):
        return node.scope.inline_definition(node)
    query, key, value = _by_head(node)
    past: Length = 0
    if are_given_together(node, "past_key", "past_value"):
        past = shape_with_rank(node, "past_key", 4)[2]
        key = _after_past(node, "past_key", past, key)
        value = _after_past(node, "past_value", past, value)

    batch, heads, queries, _ = shape_of(query)
    keys = shape_of(key)[2]
    lowest, highest = _band(node)
    biases: list[SSAValue] = []
    conditions: list[SSAValue] = []
    if node.optional("attn_mask") is not None:
        mask = _mask(node, [batch, heads, queries, keys])
        (conditions if dtype_of(mask) == BOOL else biases).append(mask)
    if node.optional(_LENGTHS_INPUT) is not None:
        if node.optional("past_key") is not None:
            raise Invalid("it cannot have both nonpad_kv_seqlen and past_key")
        # Each sequence then has a band of its own.
        conditions += _within_lengths(node, batch, queries, keys, lowest, highest)
        lowest = highest = None

    scoring = Scoring(
        scale=node.number("scale", 0),
        soft_cap=node.number("softcap", 0),
        biases=biases,
        conditions=conditions,
        lowest=None if lowest is None else lowest + past,
        highest=None if highest is None else highest + past,
        is_safe=True,
    )
    y = attend(build, query, key, value, scoring)
    return [merge_heads(build, y) if len(shape_of(node["Q"])) == 3 else y, key, value]


def _needs_definition(node: Node) -> bool:
    """Tell whether a node gives its scores, or has a rare setting that only the definition covers."""
    wanted_type = node.integer("softmax_precision", 0)
    has_own_type = wanted_type == 0 or (wanted_type == TensorProto.FLOAT and dtype_of(node["Q"]) == F32)
    has_usual_factors = node.number("scale", 1) > 0 and node.number("softcap", 0) >= 0
    return node.is_output_used(_SCORES_OUTPUT) or not has_own_type or not has_usual_factors


def _by_head(node: Node) -> list[SSAValue]:
    """Return the new queries, keys and values as [batch, heads, steps, features]."""
    build = node.build
    rank = len(shape_with_rank(node, "Q", 3, 4))
    tensors = []
    for name, attribute in (("Q", "q_num_heads"), ("K", "kv_num_heads"), ("V", "kv_num_heads")):
        shape_with_rank(node, name, rank)
        tensors.append(
            split_heads(build, node[name], head_count(node, attribute)) if rank == 3 else node[name]
        )
    query, key, value = tensors

    batch, heads, _, depth = shape_of(query)
    _, key_heads, keys, _ = shape_of(key)
    shapes = ", ".join(format_shape(shape_of(node[name])) for name in "QKV")
    message = f"Q, K and V have the shapes {shapes}, which do not fit together"
    build.evaluator.require(key_heads - 1, message)
    build.evaluator.require_equal(heads % key_heads, 0, message)
    key = build.fit(key, [batch, key_heads, keys, depth], message)
    value = build.fit(value, [batch, key_heads, keys, shape_of(value)[3]], message)
    return [query, key, value]


def _after_past(node: Node, name: str, past: Length, new: SSAValue) -> SSAValue:
    batch, heads, _, features = shape_of(new)
    return node.build.concat([with_shape(node, name, [batch, heads, past, features]), new], 2)


def _band(node: Node) -> tuple[int | None, int | None]:
    """Return the bounds on a key's position minus its query's, with None for no bound."""
    left, right = (node.integer(f"{side}_window_size", _NO_WINDOW) for side in ("left", "right"))
    if min(left, right) < _NO_WINDOW:
        raise Invalid(f"a window's size must be at least -1, but is {min(left, right)}")
    highest = 0 if node.flag("is_causal") else right
    return None if left == _NO_WINDOW else -left, None if highest == _NO_WINDOW else highest


def _mask(node: Node, shape: Sequence[Length]) -> SSAValue:
    """Return the mask with four axes. If it is short, it hides the last keys."""
    build = node.build
    own_shape = shape_with_rank(node, "attn_mask", 0, 1, 2, 3, 4)
    mask = build.reshape(node["attn_mask"], [1] * (4 - len(own_shape)) + list(own_shape))
    if dtype_of(mask) != BOOL:
        mask = build.named.cast(mask, dtype_of(node["Q"]))
    if own_shape and node.opset >= _FIRST_OPSET_TO_PAD_MASKS:
        missing = shape[-1] - own_shape[-1]
        build.evaluator.require(missing, f"attn_mask has {own_shape[-1]} keys, but K has only {shape[-1]}")
        (key_axis,) = build.axes_at(mask, [-1])
        mask = build.named.pad(
            mask, key_axis, 0, missing, fill=False if dtype_of(mask) == BOOL else -math.inf
        )
    return broadcastable(node, "attn_mask", mask, shape)


def _within_lengths(
    node: Node, batch: Length, queries: Length, keys: Length, lowest: int | None, highest: int | None
) -> list[SSAValue]:
    """Return the conditions that a key is no padding, and is in the band. The queries end with the keys."""
    build = node.build
    ends = build.expr(build.reshape(with_shape(node, "nonpad_kv_seqlen", [batch]), [batch, 1, 1, 1]))
    key = build.expr(build.arange(keys, I64))
    query = ends - build.evaluator.tensor(queries) + build.unsqueeze(build.arange(queries, I64), [1])
    conditions = [key < ends]
    if lowest is not None:
        conditions.append(key - query >= lowest)
    if highest is not None:
        conditions.append(key - query <= highest)
    return [condition.value for condition in conditions]
