"""TensorFlow's random ops that keep a state. They have its distributions, but not its numbers."""

import ml_dtypes
from xdsl.ir import SSAValue

from ngraph.frontends.positional import distributions, names_of, shape_of
from ngraph.frontends.tensorflow.node import Node, computes, translates
from ngraph.frontends.tensorflow.operands import float_type, integer_type, length_input, length_inputs
from ngraph.support.dtypes import HALVES, I64, widened


@translates("RandomUniform")
def uniform(node: Node) -> SSAValue:
    build, f, dtype = node.build, node.build.apply, float_type(node)
    y = distributions.uniform(build, node.random_key(), length_inputs(node, 0), widened(dtype))
    if dtype in HALVES:  # Rounding to the nearest would reach 1.
        spacing = float(ml_dtypes.finfo(dtype).eps)
        y = f("mul", f("floor", f("div", y, spacing)), spacing)
    return build.named.convert(y, dtype)


@translates("RandomUniformInt")
def uniform_integers(node: Node) -> SSAValue:
    bits = distributions.random_bits(node.build, node.random_key(), length_inputs(node, 0))
    return distributions.integers_between(node.build, bits, node.scalar(1), node.scalar(2))


@translates("RandomStandardNormal", "TruncatedNormal")
def normal(node: Node) -> SSAValue:
    draw = distributions.truncated_normal if node.op == "TruncatedNormal" else distributions.normal
    y = draw(node.build, node.random_key(), length_inputs(node, 0), widened(dtype := float_type(node)))
    return node.build.named.convert(y, dtype)


@computes("Multinomial")
def multinomial(node: Node) -> SSAValue:
    dtype = integer_type(node, "output_dtype", I64)
    return distributions.categorical(node.build, node.random_key(), node[0], length_input(node, 1), dtype)


@translates("RandomShuffle")
def shuffle(node: Node) -> SSAValue:
    build, x = node.build, node[0]
    if not shape_of(x):
        return x
    keys = distributions.random_bits(build, node.random_key(), shape_of(x)[:1])
    return build.gather(x, [build.named.argsort(keys, names_of(keys)[0])], 0)
