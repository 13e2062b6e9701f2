"""Sampling from random distributions, given a u64 key. Floats are drawn in f32 or f64.

`derive_key(named, key, n)` gives output n of the SplitMix64 generator that a key seeds, which serves as
random bits or as a new key. It counts from 1, so 1 is added to counters and positions.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.operators import cos, erf, exp, log, maximum, minimum, sqrt
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import RandomOp, TensorType, derive_key
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import Invalid, dtype_of, format_shape, fresh_axes, shape_of
from ngraph.support.dtypes import F64, U64, DType

_TRUNCATION = 2
"""The bound of a truncated normal distribution, in standard deviations."""
_NEWTON_STEPS = 6
"""The steps by which `truncated_normal` inverts erf."""


def key_for(build: PositionalBuilder, seed: int, counters: Sequence[SSAValue]) -> SSAValue:
    """Return a key that depends on a seed and on some counters: the call's number, and each loop's step."""
    named = build.named
    key = derive_key(named, named.scalar(seed, U64), 1)
    for counter in counters:
        key = derive_key(named, key, (named.expr(counter).cast(U64) + 1).value)
    return key


def uniform(
    build: PositionalBuilder, key: SSAValue, shape: Sequence[Length], dtype: DType, stream: int = 1
) -> SSAValue:
    """Return uniform floats in [0, 1). Different streams of one key are independent."""
    stream_key = derive_key(build.named, key, stream)
    return build.named.make(RandomOp, [stream_key], TensorType.of(fresh_axes(shape), dtype))


def random_bits(build: PositionalBuilder, key: SSAValue, shape: Sequence[Length]) -> SSAValue:
    """Return uniform u64s, each of which is a key derived from the element's position."""
    named = build.named
    stream_key = derive_key(named, key, 1)
    positions = named.expr(named.position(fresh_axes(shape), U64))
    return derive_key(named, stream_key, (positions + 1).value)


def integers_between(build: PositionalBuilder, bits: SSAValue, low: SSAValue, high: SSAValue) -> SSAValue:
    """Map random u64s to integers in [low, high)."""
    draws_nothing = build.expr(build.evaluator.tensor(product(shape_of(bits)))) == 0
    is_valid = (build.expr(low) < high) | draws_nothing
    build.evaluator.check(is_valid.value, "the range to draw from is empty")
    # An empty range is allowed if nothing is drawn, and must not then become a divisor of 0.
    width = maximum(build.expr(high).cast(U64) - build.expr(low).cast(U64), 1)
    offsets = build.expr(bits) % width
    return (offsets.cast(dtype_of(low)) + low).value


def normal(build: PositionalBuilder, key: SSAValue, shape: Sequence[Length], dtype: DType) -> SSAValue:
    """Return standard normal samples, by the Box-Muller transform."""
    first = build.expr(uniform(build, key, shape, dtype, stream=1))
    second = build.expr(uniform(build, key, shape, dtype, stream=2))
    # A uniform number may be 0 but is never 1, so this logarithm is finite.
    radius = sqrt(log(1 - first) * -2)
    return (radius * cos(second * math.tau)).value


def truncated_normal(
    build: PositionalBuilder, key: SSAValue, shape: Sequence[Length], dtype: DType
) -> SSAValue:
    """Return normal samples within two standard deviations, by inverting erf at uniform samples."""
    half_root_pi = math.sqrt(math.pi) / 2
    erf_at_bound = math.erf(math.sqrt(_TRUNCATION**2 / 2))
    target = (build.expr(uniform(build, key, shape, dtype)) - 0.5) * (2 * erf_at_bound)
    # Newton's method never overshoots, since it starts between zero and the solution.
    x = target * half_root_pi
    for _ in range(_NEWTON_STEPS):
        x = x + (target - erf(x)) * exp(x * x) * half_root_pi
    return maximum(minimum(x * math.sqrt(2), _TRUNCATION), -_TRUNCATION).value


def categorical(
    build: PositionalBuilder, key: SSAValue, logits: SSAValue, count: Length, dtype: DType
) -> SSAValue:
    """Draw `count` class indices for each row of logits.

    A sample is the number of cumulative probabilities that a uniform number has reached. The axes are N for
    the batch, C for the classes and S for the samples.
    """
    named = build.named
    shape = shape_of(logits)
    if len(shape) != 2:
        raise Invalid(f"takes a batch of log-probabilities, but got the shape {format_shape(shape)}")
    batch, classes = shape
    build.evaluator.require(classes - 1, "there are no classes to choose from")
    logits = build.rename(logits, ["N", "C"])
    weights = exp(named.expr(logits) - named.reduce("max", logits, ["C"]))
    # The sums are in f64, so that a rare class keeps its share beside a large total.
    cumulative = named.cumsum(weights.cast(F64).value, "C")
    fractions = named.expr(build.rename(uniform(build, key, [batch, count], F64), ["N", "S"]))
    thresholds = fractions * named.reduce("max", cumulative, ["C"])
    is_reached = named.expr(cumulative) <= thresholds
    return named.reorder(named.reduce("sum", is_reached.cast(dtype).value, ["C"]), ["N", "S"])
