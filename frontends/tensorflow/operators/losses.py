"""TensorFlow's losses and metrics. Logits have the axes N for the batch and K for the classes."""

import math

from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.tensor_axes import Expr, type_of
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, names_of, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.interpolation import in_range
from ngraph.frontends.positional.normalization import log_softmax, softmax
from ngraph.frontends.tensorflow.node import Node, translates, translates_in_f32
from ngraph.support.dtypes import I64


def _per_class(node: Node, x: SSAValue) -> SSAValue:
    """Check that x is a matrix, and name its axes N and K."""
    if len(shape_of(x)) != 2:
        raise Invalid(f"takes a batch and classes, but got the shape {format_shape(shape_of(x))}")
    return node.build.rename(x, ["N", "K"])


def _sparse_labels(node: Node, logits: SSAValue) -> Expr:
    """Return the second input, which has a class's number for each row of the logits, as i64."""
    labels = expect_axes(node.build, node.indices(1), "the labels", [("N", shape_of(logits)[0])])
    return node.build.named.expr(labels).cast(I64)


def _sum_over_classes(x: Expr) -> Expr:
    return x.wrap(x.build.reduce("sum", x.value, ["K"]))


@translates_in_f32("L2Loss")
def l2_loss(node: Node) -> Expr:
    """Return half the sum of the squares."""
    x = node.expr(0)
    total = node.build.named.reduce("sum", (x * x).value, names_of(x.value))
    return node.build.expr(total) * 0.5


def _loss_and_gradient(logits: SSAValue, targets: Expr, terms: Expr) -> list[Expr]:
    """Return each row's cross entropy, and its gradient with respect to the logits.

    `targets` are the classes' true probabilities, and `terms` is `targets * log_softmax(logits)`.
    """
    loss = -_sum_over_classes(terms)
    gradient = softmax(targets.build, logits, ["K"]) - targets
    return [loss, gradient]


@translates_in_f32("SoftmaxCrossEntropyWithLogits", outputs="loss backprop")
def cross_entropy(node: Node) -> list[Expr]:
    build = node.build
    shape = build.broadcast_shapes([shape_of(node[0]), shape_of(node[1])])

    def broadcast_input(position: int) -> SSAValue:
        # `fit` gives both inputs the same expressions for their lengths, so that they combine by name.
        return _per_class(node, build.fit(build.expand(node[position], shape), shape))

    logits = broadcast_input(0)
    targets = build.named.expr(broadcast_input(1))
    return _loss_and_gradient(logits, targets, terms=targets * log_softmax(build.named, logits, ["K"]))


@translates_in_f32("SparseSoftmaxCrossEntropyWithLogits", outputs="loss backprop")
def sparse_cross_entropy(node: Node) -> list[Expr]:
    named = node.build.named
    logits = _per_class(node, node[0])
    _, classes = type_of(logits).data.axes
    labels = _sparse_labels(node, logits)
    is_class = in_range(labels, 0, classes.length - 1)
    node.build.evaluator.check(is_class.value, f"a label is not one of {classes.length} classes")
    is_label = labels == named.iota(classes, I64)
    # Multiplying by the one-hot rows would turn another class's logit of -inf into NaN.
    terms = where(is_label, log_softmax(named, logits, ["K"]), 0)
    return _loss_and_gradient(logits, is_label.cast(dtype_of(logits)), terms)


@translates("InTopK", "InTopKV2")
def in_top_k(node: Node) -> Expr:
    """Tell for each row whether fewer than k classes score higher than the labelled one.

    The answer is false for a label that is not a class, and for a row that is not all finite.
    """
    named = node.build.named
    scores = named.expr(_per_class(node, node[0]))
    _, classes = type_of(scores.value).data.axes
    labels = _sparse_labels(node, scores.value)
    k = node.build.evaluator.tensor(node.integer("k") if node.op == "InTopK" else node.integer_input(2))

    def count_classes(condition: Expr) -> Expr:
        return _sum_over_classes(condition.cast(I64))

    is_label = labels == named.iota(classes, I64)
    label_score = _sum_over_classes(where(is_label, scores, 0))
    is_finite = abs(scores) < math.inf
    is_valid = (count_classes(~is_finite) == 0) & in_range(labels, 0, classes.length - 1)
    return is_valid & (count_classes(scores > label_score) < k)
