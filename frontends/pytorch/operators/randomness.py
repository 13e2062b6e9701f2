"""ATen's random operators. They draw from ngraph's generator, so their numbers are not eager PyTorch's."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import Integer, distributions, shape_of
from ngraph.frontends.pytorch.call import Call, Scalar, translates, translates_in_f32
from ngraph.support.dtypes import F32, F64, HALVES, I64


def _uniform(op: Call, shape: Sequence[Length]) -> Expr:
    dtype = F64 if op.dtype == F64 else F32
    return op.build.expr(distributions.uniform(op.build, op.translator.random_key(), shape, dtype))


def _shape(op: Call, given: Any) -> Sequence[Length]:
    """Return the shape that an operator is given, which for a `_like` form is a tensor's."""
    return shape_of(given) if isinstance(given, SSAValue) else op.shape(given)


@translates("rand", "rand_like", "uniform")
def rand(op: Call, shape: Any, low: Scalar = 0, high: Scalar = 1) -> Expr:
    fractions = _uniform(op, _shape(op, shape))
    if op.dtype in HALVES:  # Rounding to 16 bits could give 1, which is outside the range.
        fractions = where(fractions.cast(op.dtype) == 1, 0, fractions)
    return fractions * (op.expr(high) - op.expr(low)) + op.expr(low)


@translates("randn", "randn_like", "normal_functional")
def randn(op: Call, shape: Any, mean: Scalar = 0, deviation: Scalar = 1) -> Expr:
    samples = distributions.normal(op.build, op.translator.random_key(), _shape(op, shape), op.working_dtype)
    return op.build.expr(samples) * op.expr(deviation) + op.expr(mean)


@translates("normal")
def normal(op: Call, mean: Scalar, deviation: Scalar, shape: Sequence[Integer] | None = None) -> Expr:
    operand_shapes = [shape_of(op.expr(each).value) for each in (mean, deviation)]
    return randn(op, op.build.broadcast_shapes(operand_shapes) if shape is None else shape, mean, deviation)


@translates("randint", "randint_like")
def randint(op: Call, *arguments: Any) -> SSAValue:
    if op.name == "randint":
        *bounds, shape = arguments
    else:
        shape, *bounds = arguments
    low, high = (op.tensor(bound, I64) for bound in [0, *bounds][-2:])
    bits = distributions.random_bits(op.build, op.translator.random_key(), _shape(op, shape))
    return distributions.integers_between(op.build, bits, low, high)


@translates("bernoulli")
def bernoulli(op: Call, x: SSAValue, probability: Scalar | None = None) -> Expr:
    fractions = _uniform(op, shape_of(x))
    return fractions < op.expr(x if probability is None else probability, fractions.dtype)


@translates_in_f32("native_dropout")
def native_dropout(op: Call, x: SSAValue, rate: float, is_training: bool | None) -> list[Expr]:
    """Return the scaled survivors, and the mask of them."""
    if is_training is False:
        rate = 0
    is_kept = _uniform(op, shape_of(x)) >= rate
    return [op.build.expr(x) * _factors(op, is_kept, rate), is_kept]


def _factors(op: Call, is_kept: Expr, rate: float) -> Expr:
    return is_kept.cast(op.working_dtype) * (0 if rate == 1 else 1 / (1 - rate))


def dropout_factors(op: Call, shape: Sequence[Length], rate: float) -> Expr:
    """Return what dropout multiplies a tensor of some shape by."""
    return _factors(op, _uniform(op, shape) >= rate, rate)


@translates_in_f32("dropout")
def dropout(op: Call, x: SSAValue, rate: float, is_training: bool) -> SSAValue:
    return native_dropout(op, x, rate, True)[0].value if is_training and rate else x
