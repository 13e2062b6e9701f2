"""Keras's attention layers: single-head dot-product and additive attention, and multi-head attention.

Keras passes the tensors in the order query, value, key. The key is optional, and defaults to the value.
"""

import operator
from collections.abc import Sequence
from functools import reduce

from xdsl.ir import SSAValue

from ngraph.dialects.operators import sigmoid, tanh, where
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.keras.call import Call, MaskedTensor, known_mask, translates_in_f32
from ngraph.frontends.keras.layers.activations import mask_scores, softmax
from ngraph.frontends.keras.structure import MULTI_HEAD_ATTENTIONS, Layer
from ngraph.frontends.positional import (
    Invalid,
    PositionalBuilder,
    as_static,
    dtype_of,
    names_of,
    normalize_axis,
    shape_of,
)
from ngraph.frontends.positional.einsum import einsum
from ngraph.frontends.positional.interpolation import repeat_elements
from ngraph.support.dtypes import I32

_MASK_NEW_AXES = {"query": -1, "value": -2, "key": -2}
"""The position of the axis to insert in each input's mask, so that it broadcasts to [..., queries, keys]."""


def _distances(build: PositionalBuilder, query_count: Length, key_count: Length) -> Expr:
    """Return a [queries, keys] matrix of how far each key lies behind each query."""
    query_positions = build.unsqueeze(build.arange(query_count, I32), [1])
    key_positions = build.arange(key_count, I32)
    return build.expr(query_positions) - key_positions


def _intersection(masks: Sequence[Expr]) -> Expr | None:
    """Return the logical and of some masks, or None if there are none."""
    return reduce(operator.and_, masks) if masks else None


# Single-head attention.


@translates_in_f32("Attention", "AdditiveAttention")
def attention(call: Call) -> list[MaskedTensor]:
    build = call.build
    inputs = [call.to_float(x.value) for x in call.inputs]
    query = inputs[0]
    value = inputs[1]
    key = inputs[-1]
    scores = _single_head_scores(call, query, key)

    query_mask, value_mask = map(known_mask, call.masks[:2])
    masks = []
    if value_mask is not None:
        masks.append(build.expr(build.unsqueeze(value_mask, [-2])))
    if call.layer.flag("causal") or call.argument("use_causal_mask", position=4):
        query_count, key_count = shape_of(scores.value)[-2:]
        masks.append(_distances(build, query_count, key_count) >= 0)
    mask = _intersection(masks)

    # Robust masking replaces the masked scores and zeroes their weights. Earlier versions of Keras only add a
    # very low number to those scores.
    is_robust = call.keras_version >= (3, 16)
    weights = softmax(build, mask_scores(scores, mask, is_robust).value)
    if mask is not None and is_robust:
        weights = where(mask, weights, 0).value
    y = build.matmul(weights, value)
    if query_mask is not None:
        is_kept = build.expr(build.unsqueeze(query_mask, [-1]))
        y = where(is_kept, y, 0).value

    output = MaskedTensor(y, query_mask)
    if call.argument("return_attention_scores", position=3):
        return [output, MaskedTensor(weights)]
    return [output]


def _single_head_scores(call: Call, query: SSAValue, key: SSAValue) -> Expr:
    """Return the score of each query with each key, by one of three formulas.

    dot:       sum(query * key) * scale
    additive:  sum(tanh(query + key) * scale)
    concat:    sum(tanh((query + key) * scale)) * concat_score_weight
    """
    build = call.build
    scale = call.weight("scale", dtype_of(query)) if call.has_weight("scale") else None

    def scaled(x: Expr) -> Expr:
        return x if scale is None else x * scale

    def sum_features(x: Expr) -> Expr:
        return build.expr(build.reduce("sum", x.value, [-1], keep=False))

    is_additive = call.layer.builtin_class == "AdditiveAttention"
    if not is_additive and call.layer.choice("score_mode", "dot", "concat") == "dot":
        products = build.matmul(query, build.move_axis(key, -1, -2))
        return scaled(build.expr(products))
    pair_sums = build.expr(build.unsqueeze(query, [-2])) + build.unsqueeze(key, [-3])
    if is_additive:
        return sum_features(scaled(tanh(pair_sums)))
    return sum_features(tanh(scaled(pair_sums))) * call.weight("concat_score_weight", dtype_of(query))


# Multi-head attention.


@translates_in_f32(*MULTI_HEAD_ATTENTIONS)
def multi_head_attention(call: Call) -> list[MaskedTensor]:
    """Project the inputs to [batch, ..., heads, features], attend within each head, and project back."""
    build = call.build
    inputs = _multi_head_inputs(call)
    query, value, key = (_project(call, role, call.to_float(x.value)) for role, x in inputs.items())
    _check_head_settings(call.layer, query)

    # In grouped-query attention, several query heads share each head of the keys and the values.
    group_size = as_static(shape_of(query)[-2] // shape_of(key)[-2])
    if group_size > 1:
        key = repeat_elements(build.named, key, names_of(key)[-2], group_size)
        value = repeat_elements(build.named, value, names_of(value)[-2], group_size)

    y, weights = _attend(call, inputs, query, key, value)
    if "gate_dense" in call.layer.sublayers:
        gate = _project(call, "gate", call.to_float(inputs["query"].value))
        y = (build.expr(y) * sigmoid(build.expr(gate))).value
    y = _project(call, "output", y, contracted_rank=2)

    output = MaskedTensor(y, inputs["query"].mask if _heeds_input_masks(call) else None)
    if call.argument("return_attention_scores"):
        return [output, MaskedTensor(weights)]
    return [output]


def _heeds_input_masks(call: Call) -> bool:
    """Tell whether multi-head attention uses the masks that come with its inputs."""
    return call.keras_version >= (2, 10)


def _multi_head_inputs(call: Call) -> dict[str, MaskedTensor]:
    """Return the query, the value and the key, under those names and in that order."""
    # Keras 2 also takes the attention mask by position.
    max_positional = 3 if call.keras_version >= (3, 0) else 4
    if len(call.arguments.positional) > max_positional:
        raise Invalid("its masks and options must be passed by name")
    query = call.as_tensor(call.argument("query", position=0))
    value = call.as_tensor(call.argument("value", position=1))
    key = call.as_tensor(call.argument("key", position=2) or value)
    return {"query": query, "value": value, "key": key}


def _project(call: Call, role: str, x: SSAValue, contracted_rank: int = 1) -> SSAValue:
    """Apply a dense sublayer, which contracts x's last `contracted_rank` axes with its kernel's first."""
    build = call.build
    dense = call.for_sublayer(f"{role}_dense")
    kernel = dense.weight("kernel", dtype_of(x))
    batch_shape = shape_of(x)[:-contracted_rank]
    output_shape = shape_of(kernel)[contracted_rank:]

    flat_x = build.reshape(x, [*batch_shape, product(shape_of(x)[-contracted_rank:])])
    matrix = build.reshape(kernel, [product(shape_of(kernel)[:contracted_rank]), product(output_shape)])
    y = build.expr(build.matmul(flat_x, matrix))
    if dense.has_weight("bias"):
        y = y + build.reshape(dense.weight("bias", dtype_of(x)), [product(output_shape)])
    return build.reshape(y.value, [*batch_shape, *output_shape])


def _check_head_settings(layer: Layer, query: SSAValue) -> None:
    """Check that the settings for the number and the size of the heads agree with the projected query."""
    heads, features = shape_of(query)[-2:]
    expected = {"num_heads": heads, "num_query_heads": heads, "key_dim": features, "head_dim": features}
    for setting, length in expected.items():
        if layer.has(setting) and layer.integer(setting) != length:
            raise Invalid(f"its {setting} is {layer.integer(setting)}, but its weights have {length}")


def _attend(
    call: Call, inputs: dict[str, MaskedTensor], query: SSAValue, key: SSAValue, value: SSAValue
) -> tuple[SSAValue, SSAValue]:
    """Return the scaled dot-product attention of the projected tensors, and its weights."""
    build = call.build
    layer = call.layer
    rank = len(shape_of(query)) - 1  # This counts the heads, and not the features.
    between_batch_and_heads = list(range(1, rank - 1))
    axes = [normalize_axis(axis, rank) for axis in layer.integers("attention_axes", between_batch_and_heads)]
    query_letters, key_letters, score_letters = _einsum_letters(rank, axes)

    products = einsum(build, f"{query_letters}z,{key_letters}z->{score_letters}", [query, key])
    scores = build.expr(products) * as_static(shape_of(query)[-1]) ** -0.5
    mask = _multi_head_mask(call, inputs, len(score_letters), len(axes))
    # Robust masking replaces the masked scores, instead of adding a very low number to them.
    is_robust = call.keras_version >= (3, 0) or layer.flag("softmax_robust_masking")
    key_axes = list(range(-len(axes), 0))
    weights = softmax(build, mask_scores(scores, mask, is_robust).value, key_axes)

    # A query that may see no key attends to all alike, except that Keras's slow path zeroes its weights.
    if mask is not None and call.keras_version >= (3, 7):
        # Keras takes its slow path where it cannot use the fused `dot_product_attention`, which gives no
        # weights, has no dropout, and attends over only one axis of steps.
        is_slow_path = call.argument("return_attention_scores") or layer.number("dropout", 0) or rank != 3
        if is_slow_path:
            weights = where(mask, weights, 0).value
    y = einsum(build, f"{score_letters},{key_letters}z->{query_letters}z", [weights, value])
    return y, weights


def _einsum_letters(rank: int, attended_axes: Sequence[int]) -> tuple[str, str, str]:
    """Return the letters of the query's axes, the key's and the scores', without the features' letter z.

    An attended axis has a capital in the key. For [batch, steps, heads], this gives "abc", "aBc" and "acbB".
    """
    query = "abcdefgh"[:rank]
    key = "".join(letter.upper() if axis in attended_axes else letter for axis, letter in enumerate(query))
    batch = [letter for letter in key if letter.islower()]
    attended_queries = [query[axis] for axis in attended_axes]
    attended_keys = [key[axis] for axis in attended_axes]
    return query, key, "".join(batch + attended_queries + attended_keys)


def _multi_head_mask(
    call: Call, inputs: dict[str, MaskedTensor], score_rank: int, attended_count: int
) -> Expr | None:
    """Return all of a call's masks combined, with the rank of the scores, or None if it has none."""
    build = call.build
    masks = []
    for role, x in inputs.items():
        input_mask = call.as_mask(call.argument(f"{role}_mask"))
        if input_mask is None and _heeds_input_masks(call):
            input_mask = known_mask(x.mask)
        if input_mask is not None:
            masks.append(build.expr(build.unsqueeze(input_mask, [_MASK_NEW_AXES[role]])))

    query_count = shape_of(inputs["query"].value)[1]
    key_count = shape_of(inputs["value"].value)[1]
    distances = build.expr(build.unsqueeze(_distances(build, query_count, key_count).value, [0]))
    if call.argument("use_causal_mask"):
        masks.append(distances >= 0)
    if call.layer.has("sliding_window"):
        masks.append(abs(distances) < call.layer.integer("sliding_window"))

    # Keras 2 also takes this mask by position, after the query, the value and the key.
    position = None if call.keras_version >= (3, 0) else 3
    explicit = call.as_mask(call.argument("attention_mask", position))
    if explicit is not None:
        masks.append(build.expr(explicit))

    mask = _intersection(masks)
    if mask is None:
        return None
    # The axes that the mask lacks, such as the heads, go just before the attended queries and keys.
    while len(shape_of(mask.value)) < score_rank:
        mask = build.expr(build.unsqueeze(mask.value, [-2 * attended_count - 1]))
    return mask
