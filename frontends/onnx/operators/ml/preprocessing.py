"""The `ai.onnx.ml` operators that scale, fill in and select features, which lie along the last axis."""

import math

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import sqrt, where
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.onnx.operators.ml.operands import as_rows, per_feature
from ngraph.frontends.positional import Invalid, shape_of
from ngraph.frontends.positional.selection import take_from_start
from ngraph.support.dtypes import F32, F64, I64, kind_of


@translates("ai.onnx.ml.Scaler")
def scaler(node: Node) -> Expr:
    x = node.expr(0)
    dtype = F64 if x.dtype == F64 else F32
    offset = per_feature(node, "offset", np.array(node.numbers("offset", [0]), dtype))
    scale = per_feature(node, "scale", np.array(node.numbers("scale", [1]), dtype))
    return ((x.cast(dtype) - offset) * scale).cast(F32)


@translates("ai.onnx.ml.Normalizer")
def normalizer(node: Node) -> SSAValue:
    """Divide each row by its norm, unless that is 0. `MAX` is the largest element, and not magnitude."""
    build = node.build
    x = build.expr(as_rows(node, node[0])).cast(F32)
    norm = node.choice("norm", "MAX", "L1", "L2")
    if norm == "MAX":
        divisor = build.expr(build.reduce("max", x.value, [-1], keep=True))
    elif norm == "L1":
        divisor = build.expr(build.reduce("sum", abs(x).value, [-1], keep=True))
    else:
        divisor = sqrt(build.expr(build.reduce("sum", (x * x).value, [-1], keep=True)))
    y = x / where(divisor == 0, 1, divisor)
    return build.reshape(y.value, shape_of(node[0]))


@translates("ai.onnx.ml.Binarizer")
def binarizer(node: Node) -> Expr:
    x = node.expr(0)
    # The threshold may have a fraction, so integers are compared as floats.
    compared = x if kind_of(x.dtype) == "f" else x.cast(F64)
    return (compared > node.number("threshold", 0)).cast(x.dtype)


@translates("ai.onnx.ml.Imputer")
def imputer(node: Node) -> Expr:
    x = node.expr(0)
    is_float = kind_of(x.dtype) == "f"
    attribute = "imputed_value_floats" if is_float else "imputed_value_int64s"
    other = "imputed_value_int64s" if is_float else "imputed_value_floats"
    if node.has(other):
        raise Invalid(f"its input is {x.dtype}, so it takes {attribute}, and not {other}")
    if is_float:
        imputed = np.array(node.numbers(attribute), x.dtype)
        replaced = node.number("replaced_value_float", 0)
        is_missing = x != x if math.isnan(replaced) else x == replaced
    else:
        imputed = np.array(node.integers(attribute), I64).astype(x.dtype)
        is_missing = x.cast(I64) == node.integer("replaced_value_int64", 0)
    return where(is_missing, per_feature(node, attribute, imputed), x)


@translates("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(node: Node) -> SSAValue:
    """Select features by a list of indices of any shape. A vector gives a matrix of one row."""
    build = node.build
    x = node[0] if len(shape_of(node[0])) > 1 else as_rows(node, node[0])
    indices = build.reshape(node[1], [product(shape_of(node[1]))])
    return take_from_start(build, x, indices, axis=-1)


@translates("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(node: Node) -> SSAValue:
    """Join the inputs' features. Each input is cut, or padded with zeros, to its declared width."""
    build = node.build
    widths = node.integers("inputdimensions")
    if len(widths) != len(node.inputs) or min(widths) < 0:
        raise Invalid(
            f"inputdimensions must have a width for each of {len(node.inputs)} inputs, but is {widths}"
        )
    pieces = []
    for x, width in zip(node.all_inputs, widths, strict=True):
        shape = shape_of(x)
        rows = build.reshape(x, [shape[0], product(shape[1:])]) if len(shape) > 2 else as_rows(node, x)
        (feature_axis,) = build.axes_at(rows, [1])
        pieces.append(build.named.embed(build.named.cast(rows, F32), feature_axis, 0, width))
    return build.concat(pieces, 1)
