"""ONNX's random operators. Each call draws anew, and a `seed` fixes the whole series of calls."""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length
from ngraph.frontends.onnx.node import Node, computes, translates
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.positional import Invalid, distributions, dtype_of, shape_of, storage_types
from ngraph.support.dtypes import BOOL, F32, F64, I32, I64, NAMES, STORAGE_DTYPES, DType, kind_of, widened


def _uniform(node: Node, shape: Sequence[Length], dtype: DType) -> SSAValue:
    return distributions.uniform(node.build, node.random_key(), shape, dtype)


def _result_type(node: Node, default: DType) -> DType:
    return element_type(node.integer("dtype")) if node.has("dtype") else default


def _shape_and_type(node: Node) -> tuple[Sequence[Length], DType]:
    if kind_of(dtype := _result_type(node, dtype_of(node[0]) if node.inputs else F32)) != "f":
        raise Invalid(f"it draws floats, not {NAMES[dtype]}; set dtype")
    if node.inputs:
        return shape_of(node[0]), dtype
    if min(shape := node.integers("shape"), default=0) < 0:
        raise Invalid(f"the shape {shape} has a negative length")
    return shape, dtype


@translates("RandomUniform", "RandomUniformLike")
def random_uniform(node: Node) -> SSAValue:
    f, (shape, dtype) = node.build.apply, _shape_and_type(node)
    low, high = node.number("low", 0), node.number("high", 1)
    if not -math.inf < low <= high < math.inf:
        raise Invalid(f"low and high must be finite and in order, but are {low} and {high}")
    # The width of the range may overflow where its ends do not.
    half = f("mul", _uniform(node, shape, widened(dtype)), (high - low) / 2)
    y = node.build.named.cast(f("add", f("add", half, low), half), dtype)
    # Rounding may reach the upper end, which is left out. So this cast must not be an implicit one.
    return f("where", f("less", y, high), y, low)


@translates("RandomNormal", "RandomNormalLike")
def random_normal(node: Node) -> SSAValue:
    f, (shape, dtype) = node.build.apply, _shape_and_type(node)
    normal = distributions.normal(node.build, node.random_key(), shape, widened(dtype))
    y = f("add", f("mul", normal, node.number("scale", 1)), node.number("mean", 0))
    return node.build.named.convert(y, dtype)


@translates("Bernoulli")
def bernoulli(node: Node) -> SSAValue:
    """The standard's body gives 1 with probability 1 - p, against its own text."""
    named, p = node.build.named, node.build.named.widen(node[0])
    if (dtype := _result_type(node, dtype_of(node[0]))) in STORAGE_DTYPES:
        raise Invalid(f"dtype cannot be {NAMES[dtype]}")
    return named.cast(node.build.apply("less", _uniform(node, shape_of(p), dtype_of(p)), p), dtype)


@computes("Multinomial")
def multinomial(node: Node) -> SSAValue:
    if (count := node.integer("sample_size", 1)) < 0:
        raise Invalid(f"sample_size cannot be {count}")
    if (dtype := _result_type(node, I32)) not in (I32, I64):
        raise Invalid(f"dtype must be i32 or i64, not {NAMES[dtype]}")
    return distributions.categorical(node.build, node.random_key(), node[0], count, dtype)


@computes("Dropout")
def dropout(node: Node) -> list[SSAValue]:
    build, named, f, x = node.build, node.build.named, node.build.apply, node[0]
    is_training = named.scalar(False, BOOL) if node.optional(2) is None else node.scalar(2)
    if (mode := build.evaluator.value_of(is_training)) is not None and not mode:
        # Earlier opsets do not say what the mask holds in inference.
        return [x, build.full(shape_of(x), True, BOOL)] if node.opset >= 12 else [x]
    working = F64 if dtype_of(x) == F64 else F32
    ratio = named.scalar(0.5, working) if node.optional(1) is None else node.scalar(1)
    ratio = f(
        "where", is_training, f("stop_gradient", storage_types.convert(named.expr(ratio), working).value), 0
    )
    is_valid = f("and", f("greater_equal", ratio, 0), f("less", ratio, 1))
    build.evaluator.check(is_valid, "the ratio must be at least 0 and less than 1")
    mask = f("greater_equal", _uniform(node, shape_of(x), working), ratio)
    y = f(
        "mul",
        storage_types.convert(named.expr(x), working).value,
        f("where", mask, f("div", 1, f("sub", 1, ratio)), 0),
    )
    return [storage_types.convert(named.expr(y), dtype_of(x), saturate=False).value, mask]
