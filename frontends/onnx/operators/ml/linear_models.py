"""The linear models of `ai.onnx.ml`, and the ZipMap that follows a classifier."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import sigmoid
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.onnx.operators.ml.operands import as_rows, constant
from ngraph.frontends.positional import Invalid, shape_of
from ngraph.frontends.positional.normalization import softmax
from ngraph.frontends.positional.ranking import arg_extreme
from ngraph.support.dtypes import F32, I64


def _scores(node: Node, count: int) -> Expr:
    """Return `count` affine functions of each sample, in f32."""
    build = node.build
    x = build.named.cast(as_rows(node, node[0]), F32)
    coefficients = np.array(node.numbers("coefficients"), F32)
    if count < 1 or len(coefficients) % count:
        raise Invalid(f"cannot divide {len(coefficients)} coefficients among {count} scores")
    features = len(coefficients) // count
    message = f"it has coefficients for {features} features, but its input has {shape_of(x)[1]}"
    build.evaluator.require_equal(shape_of(x)[1], features, message)
    weights = constant(node, "coefficients", coefficients.reshape(count, features))
    scores = build.expr(build.matmul(x, build.transpose(weights.value, [1, 0])))

    intercepts = np.array(node.numbers("intercepts", []), F32)
    if not intercepts.size:
        return scores
    if len(intercepts) != count:
        raise Invalid(f"it has {len(intercepts)} intercepts for {count} scores")
    return scores + constant(node, "intercepts", intercepts)


def _post_transform(node: Node, scores: Expr) -> SSAValue:
    transform = node.choice("post_transform", "NONE", "LOGISTIC", "SOFTMAX")
    if transform == "SOFTMAX":
        return softmax(node.build.named, scores.value, node.build.axes_at(scores.value, [-1]))
    return sigmoid(scores).value if transform == "LOGISTIC" else scores.value


def _class_count(node: Node, integer_labels: str) -> int:
    """Return the number of labels, which are either strings or in the attribute `integer_labels`."""
    integers = node.integers(integer_labels, [])
    strings = node.texts("classlabels_strings")
    if bool(integers) == bool(strings):
        raise Invalid(f"it must have either {integer_labels} or classlabels_strings")
    return len(integers or strings)


@translates("ai.onnx.ml.LinearRegressor")
def linear_regressor(node: Node) -> SSAValue:
    return _post_transform(node, _scores(node, node.integer("targets", 1)))


@translates("ai.onnx.ml.LinearClassifier")
def linear_classifier(node: Node) -> Sequence[SSAValue | None]:
    """Return each sample's label, and its score for each class.

    `multi_class` only records how the model was trained, since `post_transform` gives the formula.
    """
    build = node.build
    classes = _class_count(node, "classlabels_ints")
    if classes == 2 and len(node.numbers("intercepts", [])) == 1:
        # One score serves two classes, and is the second one's.
        score = _scores(node, 1)
        winners = build.squeeze((score > 0).cast(I64).value, [1])
        is_logit = node.choice("post_transform", "NONE", "LOGISTIC") == "LOGISTIC"
        opposite = -score if is_logit else 1 - score
        scores = build.expr(build.concat([opposite.value, score.value], 1))
    else:
        scores = _scores(node, classes)
        winners = arg_extreme(build, "max", scores.value, 1, False)
    labels = _labels(node, winners) if node.is_output_used(0) else None
    return [labels, _post_transform(node, scores)]


def _labels(node: Node, winners: SSAValue) -> SSAValue:
    if node.texts("classlabels_strings"):
        raise Invalid(
            "classlabels_strings is not supported, since ngraph has no strings; train with integer labels, "
            "or choose only the probabilities with outputs="
        )
    labels = constant(node, "classlabels_ints", np.array(node.integers("classlabels_ints"), I64))
    return node.build.gather(labels.value, [winners], 0)


@translates("ai.onnx.ml.ZipMap")
def zip_map(node: Node) -> SSAValue:
    """Return the scores as a matrix with a column for each label, in place of a map for each sample."""
    scores = as_rows(node, node[0])
    columns = shape_of(scores)[1]
    classes = _class_count(node, "classlabels_int64s")
    node.build.evaluator.require_equal(columns, classes, f"it has {classes} labels for {columns} columns")
    return scores
