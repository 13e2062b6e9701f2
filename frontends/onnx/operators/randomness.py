"""ONNX's random operators. Each call draws anew, and a `seed` fixes the whole series of calls."""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import TensorType, derive_key
from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.positional import Invalid, codes, dtype_of, mint, shape_of, shown
from ngraph.support.dtypes import BOOL, CODED, F32, F64, I32, I64, NAMES, DType, kind_of, widened
from ngraph.support.lengths import Length


def _uniform(node: Node, shape: Sequence[Length], dtype: DType, draw: int = 1) -> SSAValue:
    """In [0, 1). A node's draws are independent."""
    named, lengths = node.build.named, dict(zip(mint(len(shape)), shape, strict=True))
    return named.make(
        axes.RandomOp, [derive_key(named, node.random_key(), draw)], TensorType.of(lengths, dtype)
    )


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
    # Rounding may reach the upper end, which is left out.
    return f("where", f("less", y, high), y, low)


@translates("RandomNormal", "RandomNormalLike")
def random_normal(node: Node) -> SSAValue:
    """By the Box-Muller transform."""
    f, (shape, dtype) = node.build.apply, _shape_and_type(node)
    first, second = (_uniform(node, shape, widened(dtype), draw) for draw in (1, 2))
    radius = f("sqrt", f("mul", f("log", f("sub", 1, first)), -2))
    normal = f("mul", radius, f("cos", f("mul", second, math.tau)))
    y = f("add", f("mul", normal, node.number("scale", 1)), node.number("mean", 0))
    return node.build.named.cast(y, dtype)


@translates("Bernoulli")
def bernoulli(node: Node) -> SSAValue:
    """The standard's body gives 1 with probability 1 - p, against its own text."""
    named, p = node.build.named, node.build.named.cast(node[0], widened(dtype_of(node[0])))
    if (dtype := _result_type(node, dtype_of(node[0]))) in CODED:
        raise Invalid(f"dtype cannot be {NAMES[dtype]}")
    return named.cast(node.build.apply("less", _uniform(node, shape_of(p), dtype_of(p)), p), dtype)


@translates("Multinomial")
def multinomial(node: Node) -> SSAValue:
    """Each sample counts the running totals of probability that a uniform number has passed."""
    build, named, f = node.build, node.build.named, node.build.named.apply
    if len(shape := shape_of(node[0])) != 2:
        raise Invalid(f"takes a batch of log-probabilities, but got the shape {shown(shape)}")
    if (count := node.integer("sample_size", 1)) < 0:
        raise Invalid(f"sample_size cannot be {count}")
    if (dtype := _result_type(node, I32)) not in (I32, I64):
        raise Invalid(f"dtype must be i32 or i64, not {NAMES[dtype]}")
    build.known.require(shape[1] - 1, "there are no classes to choose from")
    x = build.call(named.cast(node[0], widened(dtype_of(node[0]))), ["N", "C"])
    weights = f("exp", f("sub", x, named.reduce("max", x, ["C"])))
    # In f64, so that a rare class keeps its share beside a large total.
    totals = named.cumsum(named.cast(weights, F64), "C")
    drawn = f(
        "mul",
        build.call(_uniform(node, [shape[0], count], F64), ["N", "S"]),
        named.reduce("max", totals, ["C"]),
    )
    passed = named.cast(f("less_equal", totals, drawn), dtype)
    return named.reorder(named.reduce("sum", passed, ["C"]), ["N", "S"])


@translates("Dropout")
def dropout(node: Node) -> list[SSAValue]:
    build, named, f, x = node.build, node.build.named, node.build.apply, node[0]
    is_training = named.scalar(False, BOOL) if node.optional(2) is None else node.scalar(2)
    if (mode := build.known.value_of(is_training)) is not None and not mode:
        # Earlier opsets do not say what the mask holds in inference.
        return [x, build.full(shape_of(x), True, BOOL)] if node.opset >= 12 else [x]
    working = F64 if dtype_of(x) == F64 else F32
    ratio = named.scalar(0.5, working) if node.optional(1) is None else node.scalar(1)
    ratio = f("where", is_training, f("stop_gradient", codes.converted(named, ratio, working)), 0)
    is_valid = f("and", f("greater_equal", ratio, 0), f("less", ratio, 1))
    build.known.check(is_valid, "the ratio must be at least 0 and less than 1")
    mask = f("greater_equal", _uniform(node, shape_of(x), working), ratio)
    y = f("mul", codes.converted(named, x, working), f("where", mask, f("div", 1, f("sub", 1, ratio)), 0))
    return [codes.converted(named, y, dtype_of(x), saturate=False), mask]
