"""ATen's scaled dot-product attention."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import sqrt, where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Expr, GradOp, ReorderOp, type_of
from ngraph.frontends.positional import dtype_of, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.cumulative import log_sum_exp
from ngraph.frontends.positional.patterns import diagonal_numbers
from ngraph.frontends.pytorch.call import Call, Scalar, translates_in_f32
from ngraph.frontends.pytorch.operators.randomness import dropout_factors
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

    @property
    def shape(self) -> Sequence[Length]:
        return shape_of(self._scores.value)

    def attend(self, value: SSAValue, factors: Expr | None = None) -> SSAValue:
        highest = 0 if self._is_causal else None
        scaling = None if factors is None else factors.value
        y = self.build.attention(self._scores.value, self.by_key(value), None, highest, True, scaling)
        return self.merged_heads(y)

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
    return attention.attend(
        value, dropout_factors(op, attention.shape, dropout_rate) if dropout_rate else None
    )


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


@translates_in_f32("ngraph.attention_gradient")
def attention_gradient(
    op: Call,
    grad: SSAValue,
    query: SSAValue,
    key: SSAValue,
    value: SSAValue,
    is_causal: bool,
    attn_mask: SSAValue | None,
    scale: Scalar | None,
) -> list[SSAValue]:
    """Return the gradients of the queries, keys and values."""
    named = op.build.named
    # Each operand needs a gradient of its own, even if two are one tensor.
    query, key, value = operands = [named.make(ReorderOp, [x]) for x in (query, key, value)]
    y = _Attention(op, query, key, attn_mask, is_causal, scale).attend(value)
    seed = expect_axes(op.build, grad, "the gradient", type_of(y).data.axes)
    return [named.make(GradOp, [y, seed, x]) for x in operands]
