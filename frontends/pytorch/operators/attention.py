"""ATen's scaled dot-product attention."""

from functools import cached_property
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import exp, sqrt, where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import dtype_of, shape_of
from ngraph.frontends.positional.cumulative import log_sum_exp
from ngraph.frontends.positional.normalization import softmax
from ngraph.frontends.positional.patterns import diagonal_numbers
from ngraph.frontends.pytorch.call import Call, Scalar, translates_in_f32
from ngraph.frontends.pytorch.operators.randomness import dropout
from ngraph.support.dtypes import BOOL


class _Attention:
    """One attention's scores. If query heads share keys, the heads' axis is split as [keys' heads, group]."""

    def __init__(
        self,
        op: Call,
        query: SSAValue,
        key: SSAValue,
        mask: SSAValue | None,
        is_causal: bool,
        scale: Scalar | None,
    ) -> None:
        self.build = build = op.build
        has_heads = len(shape_of(query)) > 2 and len(shape_of(key)) > 2
        heads = shape_of(query)[-3] if has_heads else 1
        self._key_heads = shape_of(key)[-3] if has_heads else 1
        self._is_grouped = heads != self._key_heads and 1 not in (heads, self._key_heads)
        self._group_size = heads // self._key_heads if self._is_grouped else 1
        self.query = self.by_query(query)
        self.key = self.by_key(key)
        self.scale = 1 / sqrt(op.expr(shape_of(query)[-1])) if scale is None else op.expr(scale)

        self._is_causal = is_causal
        self._scores = build.expr(build.matmul(self.query, self.transposed(self.key))) * self.scale
        """The scores without the causal mask."""
        if mask is not None:
            bias = build.expr(self.by_query(mask))
            self._scores += where(bias, op.expr(0), -np.inf) if dtype_of(mask) == BOOL else bias

    @cached_property
    def scores(self) -> Expr:
        if not self._is_causal:
            return self._scores
        is_future = self.build.expr(diagonal_numbers(self.build, *shape_of(self._scores.value)[-2:])) > 0
        return where(is_future, -np.inf, self._scores)

    def attend(self, value: SSAValue) -> SSAValue:
        highest = 0 if self._is_causal else None
        y = self.build.attention(self._scores.value, self.by_key(value), highest=highest, is_safe=True)
        return self.merged_heads(y)

    def weights(self) -> SSAValue:
        scores = self.scores.value
        return softmax(self.build.named, scores, self.build.axes_at(scores, [-1]), is_safe=True)

    def result(self, weights: SSAValue, value: SSAValue) -> SSAValue:
        return self.merged_heads(self.build.matmul(weights, self.by_key(value)))

    def by_query(self, x: SSAValue) -> SSAValue:
        """Split the heads' axis of a tensor that has the queries' heads, or broadcasts to them."""
        if not self._is_grouped or len(shape_of(x)) < 3:
            return x
        *batch, heads, rows, columns = shape_of(x)
        parts = [1, 1] if heads == 1 else [self._key_heads, self._group_size]
        return self.build.reshape(x, [*batch, *parts, rows, columns])

    def by_key(self, x: SSAValue) -> SSAValue:
        return self.build.unsqueeze(x, [-3]) if self._is_grouped else x

    def merged_heads(self, x: SSAValue) -> SSAValue:
        """Undo `by_query`."""
        if not self._is_grouped:
            return x
        *batch, heads, group_size, rows, columns = shape_of(x)
        return self.build.reshape(x, [*batch, heads * group_size, rows, columns])

    def transposed(self, x: SSAValue) -> SSAValue:
        return self.build.move_axis(x, -1, -2)


@translates_in_f32("scaled_dot_product_attention")
def scaled_dot_product_attention(
    op: Call,
    query: SSAValue,
    key: SSAValue,
    value: SSAValue,
    mask: SSAValue | None,
    dropout_rate: float,
    is_causal: bool,
    scale: Scalar | None,
    enable_gqa: bool,
) -> SSAValue:
    attention = _Attention(op, query, key, mask, is_causal, scale)
    if not dropout_rate:
        return attention.attend(value)
    return attention.result(dropout(op, attention.weights(), dropout_rate, True), value)


@translates_in_f32("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    op: Call,
    query: SSAValue,
    key: SSAValue,
    value: SSAValue,
    dropout_rate: float,
    is_causal: bool,
    attn_mask: SSAValue | None,
    scale: Scalar | None,
) -> list[SSAValue | None]:
    """Return the result, and each query's log-sum-exp of its scores, which is 0 if it may see no key."""
    build = op.build
    attention = _Attention(op, query, key, attn_mask, is_causal, scale)
    y = attention.attend(value)
    if not op.is_used(1):
        return [y, None]
    totals = build.expr(log_sum_exp(build, attention.scores.value, [-1], True))
    return [y, build.squeeze(attention.merged_heads(where(totals == -np.inf, 0, totals).value), [-1])]


@translates_in_f32("_scaled_dot_product_flash_attention_for_cpu_backward")
def flash_attention_backward(
    op: Call, *arguments: Any, attn_mask: SSAValue | None, scale: Scalar | None
) -> list[SSAValue]:
    """Return the gradients of the queries, keys and values, with the weights recomputed from the scores."""
    build = op.build
    grad, query, key, value, y, totals, _, is_causal = arguments
    attention = _Attention(op, query, key, attn_mask, is_causal, scale)
    grad, y, totals = map(attention.by_query, (grad, y, build.unsqueeze(totals, [-1])))
    weights = exp(attention.scores - totals)
    weight_grads = build.expr(build.matmul(grad, attention.transposed(attention.by_key(value))))
    mean_grads = build.reduce("sum", build.apply("mul", grad, y), [-1], True)
    score_grads = (weights * (weight_grads - mean_grads) * attention.scale).value

    def summed_over_queries(left: SSAValue, right: SSAValue, like: SSAValue) -> SSAValue:
        product = build.matmul(attention.transposed(left), right)
        if len(shape_of(product)) > len(shape_of(like)):
            return build.reduce("sum", product, [-3], False)
        return build.reduce("sum", product, [-3], True) if shape_of(like)[-3] == 1 else product

    return [
        attention.merged_heads(build.matmul(score_grads, attention.key)),
        summed_over_queries(score_grads, attention.query, key),
        summed_over_queries(weights.value, grad, value),
    ]
