"""Drawing from distributions, given a u64 key. Floats are drawn in f32 or f64."""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import RandomOp, TensorType, derive_key
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import Invalid, dtype_of, fresh_axes, shape_of, shown
from ngraph.support.dtypes import F64, U64, DType


def key_for(build: PositionalBuilder, seed: int, counts: Sequence[SSAValue]) -> SSAValue:
    """`counts` are the call's number and each loop's step."""
    named = build.named
    key = derive_key(named, named.scalar(seed, U64), 1)
    for count in counts:
        key = derive_key(named, key, named.apply("add", named.cast(count, U64), 1))
    return key


def uniform(
    build: PositionalBuilder, key: SSAValue, shape: Sequence[Length], dtype: DType, draw: int = 1
) -> SSAValue:
    """In [0, 1). A key's draws are independent."""
    named, lengths = build.named, fresh_axes(shape)
    return named.make(RandomOp, [derive_key(named, key, draw)], TensorType.of(lengths, dtype))


def random_bits(build: PositionalBuilder, key: SSAValue, shape: Sequence[Length]) -> SSAValue:
    """Of u64."""
    named, lengths = build.named, fresh_axes(shape)
    return derive_key(named, derive_key(named, key, 1), named.apply("add", named.position(lengths, U64), 1))


def integers_between(build: PositionalBuilder, bits: SSAValue, low: SSAValue, high: SSAValue) -> SSAValue:
    """From random u64s. The upper end is left out."""
    f, cast = build.apply, build.named.cast
    draws_nothing = f("equal", build.evaluator.tensor(product(shape_of(bits))), 0)
    build.evaluator.check(f("or", f("less", low, high), draws_nothing), "the range to draw from is empty")
    width = f("max", f("sub", cast(high, U64), cast(low, U64)), 1)
    return f("add", cast(f("mod", bits, width), dtype_of(low)), low)


def normal(build: PositionalBuilder, key: SSAValue, shape: Sequence[Length], dtype: DType) -> SSAValue:
    """By the Box-Muller transform."""
    f, (first, second) = build.apply, (uniform(build, key, shape, dtype, draw) for draw in (1, 2))
    radius = f("sqrt", f("mul", f("log", f("sub", 1, first)), -2))
    return f("mul", radius, f("cos", f("mul", second, math.tau)))


def truncated_normal(
    build: PositionalBuilder, key: SSAValue, shape: Sequence[Length], dtype: DType
) -> SSAValue:
    """Within two standard deviations. Newton's method inverts erf, and never overshoots from this side."""
    f = build.apply
    wanted = f("mul", f("sub", uniform(build, key, shape, dtype), 0.5), 2 * math.erf(math.sqrt(2)))
    x = f("mul", wanted, math.sqrt(math.pi) / 2)
    for _ in range(6):
        step = f("mul", f("sub", wanted, f("erf", x)), f("exp", f("mul", x, x)))
        x = f("add", x, f("mul", step, math.sqrt(math.pi) / 2))
    return f("max", f("min", f("mul", x, math.sqrt(2)), 2), -2)


def categorical(
    build: PositionalBuilder, key: SSAValue, logits: SSAValue, count: Length, dtype: DType
) -> SSAValue:
    """Each sample counts the running totals of probability that a uniform number has passed."""
    named, f = build.named, build.named.apply
    if len(shape := shape_of(logits)) != 2:
        raise Invalid(f"takes a batch of log-probabilities, but got the shape {shown(shape)}")
    build.evaluator.require(shape[1] - 1, "there are no classes to choose from")
    x = build.rename(logits, ["N", "C"])
    weights = f("exp", f("sub", x, named.reduce("max", x, ["C"])))
    # In f64, so that a rare class keeps its share beside a large total.
    totals = named.cumsum(named.cast(weights, F64), "C")
    shares = build.rename(uniform(build, key, [shape[0], count], F64), ["N", "S"])
    passed = named.cast(f("less_equal", totals, f("mul", shares, named.reduce("max", totals, ["C"]))), dtype)
    return named.reorder(named.reduce("sum", passed, ["C"]), ["N", "S"])
