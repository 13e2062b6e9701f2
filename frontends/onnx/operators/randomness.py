"""ONNX's random operators. Each call draws anew, and a `seed` fixes the whole series of calls."""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.operators import stop_gradient, where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.node import Node, translates, translates_in_f32
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.positional import Invalid, distributions, dtype_of, shape_of, storage_types
from ngraph.support.dtypes import BOOL, F32, F64, I32, I64, NAMES, STORAGE_DTYPES, DType, kind_of, widened


def _uniform(node: Node, shape: Sequence[Length], dtype: DType) -> Expr:
    """Draw uniform floats in [0, 1) with the node's random key."""
    return node.build.expr(distributions.uniform(node.build, node.random_key(), shape, dtype))


def _result_type(node: Node, default: DType) -> DType:
    return element_type(node.integer("dtype")) if node.has("dtype") else default


def _shape_and_type(node: Node) -> tuple[Sequence[Length], DType]:
    """Return the shape and the float type to draw. An operator named `...Like` has its input's."""
    has_input = bool(node.inputs)
    dtype = _result_type(node, dtype_of(node[0]) if has_input else F32)
    if kind_of(dtype) != "f":
        raise Invalid(f"it draws floats, not {NAMES[dtype]}; set dtype")
    if has_input:
        return shape_of(node[0]), dtype
    shape = node.integers("shape")
    if any(length < 0 for length in shape):
        raise Invalid(f"the shape {shape} has a negative length")
    return shape, dtype


@translates("RandomUniform", "RandomUniformLike")
def random_uniform(node: Node) -> Expr:
    shape, dtype = _shape_and_type(node)
    low = node.number("low", 0)
    high = node.number("high", 1)
    if not -math.inf < low <= high < math.inf:
        raise Invalid(f"low and high must be finite and in order, but are {low} and {high}")
    # The width of the range may overflow where its ends do not, so the offset is added in two halves.
    half_offset = _uniform(node, shape, widened(dtype)) * ((high - low) / 2)
    # Rounding to `dtype` may reach `high`, which is excluded. A later pass may skip the rounding of a
    # `named.convert` to 16 bits, but not that of a `cast`, so the comparison sees the final value.
    y = (half_offset + low + half_offset).cast(dtype)
    return where(y < high, y, low)


@translates("RandomNormal", "RandomNormalLike")
def random_normal(node: Node) -> SSAValue:
    build = node.build
    shape, dtype = _shape_and_type(node)
    standard = build.expr(distributions.normal(build, node.random_key(), shape, widened(dtype)))
    y = standard * node.number("scale", 1) + node.number("mean", 0)
    return build.named.convert(y.value, dtype)


@translates("Bernoulli")
def bernoulli(node: Node) -> Expr:
    """Draw 1 with probability p, as the specification says. ONNX's function body does so with 1 - p."""
    p = node.build.named.widen(node[0])
    dtype = _result_type(node, dtype_of(node[0]))
    if dtype in STORAGE_DTYPES:
        raise Invalid(f"dtype cannot be {NAMES[dtype]}")
    return (_uniform(node, shape_of(p), dtype_of(p)) < p).cast(dtype)


@translates_in_f32("Multinomial")
def multinomial(node: Node) -> SSAValue:
    count = node.integer("sample_size", 1)
    if count < 0:
        raise Invalid(f"sample_size cannot be {count}")
    dtype = _result_type(node, I32)
    if dtype not in (I32, I64):
        raise Invalid(f"dtype must be i32 or i64, not {NAMES[dtype]}")
    return distributions.categorical(node.build, node.random_key(), node[0], count, dtype)


@translates_in_f32("Dropout")
def dropout(node: Node) -> list[Expr | SSAValue]:
    """Return the result and the mask of kept elements. Each call may choose whether it is training."""
    build = node.build
    x = node.expr(0)
    shape = shape_of(x.value)
    is_training = build.named.scalar(False, BOOL) if node.optional(2) is None else node.scalar(2)
    known_mode = build.evaluator.value_of(is_training)
    if known_mode is not None and not known_mode:
        if node.opset < 12:  # These opsets do not say what the mask holds in inference.
            return [x]
        return [x, build.full(shape, True, BOOL)]

    working = F64 if x.dtype == F64 else F32
    given_ratio = build.named.scalar(0.5, working) if node.optional(1) is None else node.scalar(1)
    ratio = stop_gradient(storage_types.convert(build.expr(given_ratio), working))
    ratio = where(build.expr(is_training), ratio, 0)
    is_valid = (ratio >= 0) & (ratio < 1)
    build.evaluator.check(is_valid.value, "the ratio must be at least 0 and less than 1")

    is_kept = _uniform(node, shape, working) >= ratio
    y = storage_types.convert(x, working) * where(is_kept, 1 / (1 - ratio), 0)
    return [storage_types.convert(y, x.dtype, saturate=False), is_kept]
