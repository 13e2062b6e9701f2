"""The one formula of the attention operators, ONNX's own and those of ONNX Runtime.

Queries, keys and values have the axes [batch, heads, steps, features] here. Masks and biases broadcast to
[batch, heads, queries, keys].
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ngraph.dialects.operators import sqrt, tanh, where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.node import Node
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, shape_of
from ngraph.frontends.positional.rearranging import divide_exactly
from ngraph.support.dtypes import I64


def head_count(node: Node, attribute: str = "num_heads") -> int:
    count = node.integer(attribute)
    if count < 1:
        raise Invalid(f"{attribute} must be at least 1, but is {count}")
    return count


def split_heads(build: PositionalBuilder, x: SSAValue, heads: Length) -> SSAValue:
    """Turn [batch, steps, heads * features] into [batch, heads, steps, features]."""
    batch, steps, width = shape_of(x)
    features = divide_exactly(build, width, heads, f"cannot divide {width} features among {heads} heads")
    return build.transpose(build.reshape(x, [batch, steps, heads, features]), [0, 2, 1, 3])


def merge_heads(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    """Undo `split_heads`."""
    batch, heads, steps, features = shape_of(x)
    return build.reshape(build.transpose(x, [0, 2, 1, 3]), [batch, steps, heads * features])


@dataclass(frozen=True)
class Scoring:
    """The steps that lead from the products of queries and keys to the softmax, in order."""

    scale: float = 0
    """The factor of the products. 0 stands for `1 / sqrt(features)`."""
    soft_cap: float = 0
    """The bound that a tanh puts on the scores, or 0 for none."""
    biases: Sequence[SSAValue] = ()
    conditions: Sequence[SSAValue] = ()
    """Masks that tell whether each query may attend to each key."""
    lowest: Length | None = None
    highest: Length | None = None
    """The bounds on `j - i`, if query i sees only a band of the keys j. They would hide a sink."""
    sinks: SSAValue | None = None
    """The score of one more key for each head, which takes a share of the weight and adds nothing."""
    is_safe: bool = False
    """Whether a query that sees no key gives zeros, and not NaN."""


def attend(
    build: PositionalBuilder, query: SSAValue, key: SSAValue, value: SSAValue, scoring: Scoring
) -> SSAValue:
    """Return the attention's result for each head. Consecutive query heads may share a key head."""
    batch, heads, queries, features = shape_of(query)
    _, key_heads, keys, _ = shape_of(key)
    group_size = heads // key_heads

    def grouped(x: SSAValue) -> Expr:
        """Split the heads into the keys' heads and the group that shares each."""
        outer, own_heads, rows, columns = shape_of(x)
        parts = [1, 1] if own_heads == 1 else [key_heads, group_size]
        return build.expr(build.reshape(x, [outer, *parts, rows, columns]))

    def with_sink(x: SSAValue, axis: int) -> SSAValue:
        """Append zeros for the sink to an axis of keys. As an ordinary key, it needs no other softmax."""
        if scoring.sinks is None:
            return x
        shape = list(shape_of(x))
        shape[axis] = 1
        return build.concat([x, build.full(shape, 0, dtype_of(x))], axis)

    def for_all_keys(x: SSAValue) -> Expr:
        """Line up a mask or a bias with the scores."""
        is_repeated = shape_of(x)[-1] == 1
        return grouped(x if is_repeated else with_sink(x, -1))

    key_columns = build.move_axis(build.unsqueeze(with_sink(key, 2), [2]), -1, -2)
    scores = build.expr(build.matmul(grouped(query).value, key_columns))
    scale = scoring.scale or 1 / sqrt(build.expr(build.evaluator.tensor(features, dtype_of(query))))
    scores = scores * scale
    if scoring.soft_cap:
        scores = tanh(scores / scoring.soft_cap) * scoring.soft_cap
    for bias in scoring.biases:
        scores = scores + for_all_keys(bias)
    for is_visible in scoring.conditions:
        scores = where(for_all_keys(is_visible), scores, -math.inf)
    if scoring.sinks is not None:
        is_sink = build.expr(build.arange(keys + 1, I64)) == build.evaluator.tensor(keys)
        scores = where(is_sink, grouped(build.reshape(scoring.sinks, [1, heads, 1, 1])), scores)

    values = build.unsqueeze(with_sink(value, 2), [2])
    y = build.attention(scores.value, values, scoring.lowest, scoring.highest, scoring.is_safe)
    return build.reshape(y, [batch, heads, queries, shape_of(value)[-1]])
