"""TensorFlow's stateful random ops. They draw from the same distributions as there, but other numbers."""

import ml_dtypes
from xdsl.ir import SSAValue

from ngraph.dialects.operators import floor
from ngraph.frontends.positional import distributions, names_of, shape_of
from ngraph.frontends.tensorflow.node import Node, translates, translates_in_f32
from ngraph.frontends.tensorflow.operands import float_type, integer_type, length_input, length_inputs
from ngraph.support.dtypes import HALVES, I64, widened


@translates("RandomUniform")
def uniform(node: Node) -> SSAValue:
    build = node.build
    dtype = float_type(node)
    y = build.expr(distributions.uniform(build, node.random_key(), length_inputs(node, 0), widened(dtype)))
    if dtype in HALVES:
        # Round down, since rounding to the nearest 16-bit float could give 1.
        spacing = float(ml_dtypes.finfo(dtype).eps)
        y = floor(y / spacing) * spacing
    return build.named.convert(y.value, dtype)


@translates("RandomUniformInt")
def uniform_integers(node: Node) -> SSAValue:
    bits = distributions.random_bits(node.build, node.random_key(), length_inputs(node, 0))
    return distributions.integers_between(node.build, bits, node.scalar(1), node.scalar(2))


@translates("RandomStandardNormal", "TruncatedNormal")
def normal(node: Node) -> SSAValue:
    draw = distributions.truncated_normal if node.op == "TruncatedNormal" else distributions.normal
    dtype = float_type(node)
    y = draw(node.build, node.random_key(), length_inputs(node, 0), widened(dtype))
    return node.build.named.convert(y, dtype)


@translates_in_f32("Multinomial")
def multinomial(node: Node) -> SSAValue:
    dtype = integer_type(node, "output_dtype", I64)
    return distributions.categorical(node.build, node.random_key(), node[0], length_input(node, 1), dtype)


@translates("RandomShuffle")
def shuffle(node: Node) -> SSAValue:
    """Shuffle a tensor's rows, by sorting a random number for each."""
    build = node.build
    x = node[0]
    # A scalar has no rows, and TensorFlow returns it as it is.
    if not shape_of(x):
        return x
    sort_keys = distributions.random_bits(build, node.random_key(), shape_of(x)[:1])
    permutation = build.named.argsort(sort_keys, names_of(sort_keys)[0])
    return build.gather(x, [permutation], 0)
