"""ONNX Runtime's rotary position embedding, which turns pairs of features by angles from two tables."""

from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.frontends.onnx.declarations import declare
from ngraph.frontends.onnx.node import Node, translates_in_f32
from ngraph.frontends.onnx.operators.heads import merge_heads, split_heads
from ngraph.frontends.onnx.operators.operands import shape_with_rank, with_shape
from ngraph.frontends.positional import Invalid, PositionalBuilder, shape_of
from ngraph.frontends.positional.rearranging import divide_exactly
from ngraph.frontends.positional.selection import take_from_start
from ngraph.support.dtypes import I64


def rotate(node: Node, x: SSAValue, positions: SSAValue, is_interleaved: bool) -> SSAValue:
    """Rotate as many of x's features as the node's `cos_cache` and `sin_cache` cover.

    x has the axes [batch, heads, steps, features], and `positions` has [batch or 1, steps]. A pair is two
    neighbours if `is_interleaved`, and otherwise one feature from each half of the rotated ones.
    """
    build = node.build
    features = shape_of(x)[-1]
    table_shape = shape_with_rank(node, "cos_cache", 2)
    pairs = table_shape[1]
    message = f"cos_cache rotates {2 * pairs} features, but a head has only {features}"
    build.evaluator.require(features - 2 * pairs, message)

    def look_up(name: str) -> SSAValue:
        rows = take_from_start(build, with_shape(node, name, table_shape), positions, axis=0)
        return build.unsqueeze(rows, [1])

    cos = look_up("cos_cache")
    sin = look_up("sin_cache")
    rotated, rest = build.split(x, -1, [2 * pairs, features - 2 * pairs])
    # Neither form splits the features' axis into pairs. The sum in the attention's scores would then run over
    # two axes, which `fuse-attention` does not take.
    rotate_pairs = _rotate_neighbours if is_interleaved else _rotate_halves
    y = rotate_pairs(build, rotated, cos, sin)
    if features == 2 * pairs:
        return y
    return build.fit(build.concat([y, rest], -1), shape_of(x))


def _rotate_halves(build: PositionalBuilder, x: SSAValue, cos: SSAValue, sin: SSAValue) -> SSAValue:
    pairs = shape_of(cos)[-1]
    real, imaginary = map(build.expr, build.split(x, -1, [pairs, pairs]))
    new_real = real * cos - imaginary * sin
    new_imaginary = real * sin + imaginary * cos
    return build.concat([new_real.value, new_imaginary.value], -1)


def _rotate_neighbours(build: PositionalBuilder, x: SSAValue, cos: SSAValue, sin: SSAValue) -> SSAValue:
    features = shape_of(x)[-1]
    (axis,) = build.axes_at(x, [-1])
    following = build.expr(build.named.embed(x, axis, -1, features))
    preceding = build.named.embed(x, axis, 1, features)
    numbers = build.expr(build.arange(features, I64))
    partner = where(numbers % 2 == 0, -following, preceding)
    pair_numbers = (numbers // 2).value
    cos = build.gather(cos, [pair_numbers], first=3)
    sin = build.gather(sin, [pair_numbers], first=3)
    return (build.expr(x) * cos + partner * sin).value


declare(
    "com.microsoft.RotaryEmbedding",
    inputs="input: T, position_ids: int64, cos_cache: T, sin_cache: T",
    outputs="output: T",
    attributes="interleaved: int?, is_packed_batching: int?, num_heads: int?, rotary_embedding_dim: int?, "
    "scale: float?",
    types={"T": "float16 bfloat16 float"},
    fixed={"is_packed_batching": 0, "scale": 1.0},
)


@translates_in_f32("com.microsoft.RotaryEmbedding")
def rotary_embedding(node: Node) -> SSAValue:
    build = node.build
    is_merged = len(shape_with_rank(node, "input", 3, 4)) == 3
    _, pairs = shape_with_rank(node, "cos_cache", 2)
    x = split_heads(build, node["input"], _head_count(node, pairs)) if is_merged else node["input"]
    batch, _, steps, features = shape_of(x)
    rotated = node.integer("rotary_embedding_dim", 0) or features
    message = f"cos_cache has {pairs} columns, which must be half of the {rotated} features to rotate"
    build.evaluator.require_equal(2 * pairs, rotated, message)

    if len(shape_with_rank(node, "position_ids", 0, 1, 2)) == 2:
        positions = with_shape(node, "position_ids", [batch, steps])
    else:  # One number is the position of the first step.
        counted = build.expr(build.arange(steps, I64)) + node.scalar("position_ids")
        positions = build.unsqueeze(counted.value, [0])
    y = rotate(node, x, positions, node.flag("interleaved"))
    return merge_heads(build, y) if is_merged else y


def _head_count(node: Node, pairs: Length) -> Length:
    """Return the number of heads in an input that has them merged. By default, the tables cover a head."""
    if heads := node.integer("num_heads", 0):
        return heads
    if node.integer("rotary_embedding_dim", 0):
        raise Invalid("rotary_embedding_dim needs num_heads")
    width = shape_of(node["input"])[-1]
    return divide_exactly(
        node.build, width, 2 * pairs, f"cannot divide {width} features into heads of {2 * pairs}"
    )
