"""TensorFlow's losses and metrics."""

import math

from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import type_of
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, names_of, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.interpolation import in_range
from ngraph.frontends.positional.normalization import log_softmax, softmax
from ngraph.frontends.tensorflow.node import Node, computes, translates
from ngraph.support.dtypes import I64


def _matrix(node: Node, x: SSAValue) -> SSAValue:
    if len(shape_of(x)) != 2:
        raise Invalid(f"takes a batch and classes, but got the shape {format_shape(shape_of(x))}")
    return node.build.rename(x, ["N", "K"])


def _labels(node: Node, x: SSAValue) -> SSAValue:
    return node.build.named.cast(
        expect_axes(node.build, node.indices(1), "the labels", [("N", shape_of(x)[0])]), I64
    )


@computes("L2Loss")
def l2_loss(node: Node) -> SSAValue:
    named, x = node.build.named, node[0]
    total = named.reduce("sum", named.apply("mul", x, x), names_of(x))
    return named.apply("mul", total, 0.5)


def _loss_and_gradient(node: Node, logits: SSAValue, labels: SSAValue, terms: SSAValue) -> list[SSAValue]:
    named = node.build.named
    loss = named.apply("neg", named.reduce("sum", terms, ["K"]))
    gradient = named.apply("sub", softmax(named, logits, ["K"]), labels)
    return [loss, gradient]


@computes("SoftmaxCrossEntropyWithLogits", outputs="loss backprop")
def cross_entropy(node: Node) -> list[SSAValue]:
    build = node.build
    shape = build.broadcast_shapes([shape_of(node[0]), shape_of(node[1])])
    logits, labels = (_matrix(node, build.fit(build.expand(node[i], shape), shape)) for i in (0, 1))
    terms = build.named.apply("mul", labels, log_softmax(build.named, logits, ["K"]))
    return _loss_and_gradient(node, logits, labels, terms)


@computes("SparseSoftmaxCrossEntropyWithLogits", outputs="loss backprop")
def sparse_cross_entropy(node: Node) -> list[SSAValue]:
    named, f, logits = node.build.named, node.build.named.apply, _matrix(node, node[0])
    classes, labels = type_of(logits).data.axes[1], _labels(node, logits)
    node.build.evaluator.check(
        in_range(named.expr(labels), 0, classes.length - 1).value,
        f"a label is not one of {classes.length} classes",
    )
    is_label = f("equal", labels, named.iota(classes, I64))
    terms = f("where", is_label, log_softmax(named, logits, ["K"]), 0)
    return _loss_and_gradient(node, logits, named.cast(is_label, dtype_of(logits)), terms)


@translates("InTopK", "InTopKV2")
def in_top_k(node: Node) -> SSAValue:
    """A tie counts as in. A label that is no class, or a row that is not all finite, is out."""
    named, f, x = node.build.named, node.build.named.apply, _matrix(node, node[0])
    classes, labels = type_of(x).data.axes[1], _labels(node, x)
    k = node.build.evaluator.tensor(node.integer("k") if node.op == "InTopK" else node.integer_input(2))

    def count(condition: SSAValue) -> SSAValue:
        return named.reduce("sum", named.cast(condition, I64), ["K"])

    own = named.reduce("sum", f("where", f("equal", labels, named.iota(classes, I64)), x, 0), ["K"])
    is_finite = f("equal", count(f("not", f("less", f("abs", x), math.inf))), 0)
    is_valid = f("and", is_finite, in_range(named.expr(labels), 0, classes.length - 1).value)
    return f("and", is_valid, f("less", count(f("greater", x, own)), k))
