"""Recognizes softmax, layer norm and GELU where an exporter has spelled them out. Axes level in and out.

    %max = axes.reduce max %x over [K]
    %e = axes.exp (%x - %max)              becomes    %y = axes.softmax %x over [K]
    %y = %e / (axes.reduce sum %e over [K])

It expects `fold-constants`, `canonicalize` and `cse` to have run. Each composite then gets the same efficient
lowering however it was written: a layer norm, for example, divides once for each row. That rounds
differently, so `strict` skips this pass. Ops on 16-bit floats are left as written, since they round at each
step.

`operands_of(value, f)` gives the operands of the op that defines a value if that op is the function f and
implies no run-time shape check. Otherwise it is empty.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import LiteralAttr, NamesAttr
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.support.dtypes import F32, F64, Array, DType
from ngraph.transforms.axes.analysis.constants import splat
from ngraph.transforms.axes.editing import operands_of, replace_op
from ngraph.transforms.rewriting import AXES, Pass, rewrite

TOLERANCE_ULPS = 32
"""The error allowed in a constant, in units in the last place. It admits an f32 written with six digits."""
MAX_PRODUCT_DEPTH = 3
"""The most levels of products and quotients that are searched for a layer norm's factors."""
MAX_POLYNOMIAL_DEPTH = 5
"""The most levels of arithmetic that are searched on either side of GELU's erf or tanh."""


# Matchers that the patterns share.


class _Reduction(NamedTuple):
    """A match of a reduction or a mean: its operand, and the axes that it reduces."""

    operand: SSAValue
    over: set[str]

    def ordered_axes(self) -> NamesAttr:
        """Return the reduced axes, in the order in which the operand lists them."""
        return NamesAttr(tuple(name for name in type_of(self.operand).names if name in self.over))


def _scalar_constant(value: SSAValue) -> float | None:
    """Return the number in an inline constant that has no axes, or None for any other value."""
    number = splat(value)
    return None if number is None or type_of(value).names else float(number)


def _is_near(actual: Array | float, expected: Sequence[float] | float, dtype: DType) -> bool:
    return np.allclose(actual, expected, rtol=TOLERANCE_ULPS * np.finfo(dtype).eps, atol=0)


def _commuted_operands(value: SSAValue, function: str) -> list[Sequence[SSAValue]]:
    """Match a commutative function, and return its operands in both orders, or nothing if it is no match."""
    operands = operands_of(value, function)
    return [operands, operands[::-1]] if operands else []


def _match_reduction(value: SSAValue, kind: str) -> _Reduction | None:
    op = value.owner
    if isinstance(op, axes.ReduceOp) and op.kind.data == kind and op.needs_no_check:
        return _Reduction(op.x, set(op.over.data))
    return None


def _is_float_op(op: axes.ElementwiseOp, *functions: str) -> bool:
    """Tell whether an op applies one of the functions, in f32 or f64."""
    return op.function in functions and op.type.dtype in (F32, F64)


# Softmax.


def _match_quotients(value: SSAValue) -> Iterator[Sequence[SSAValue]]:
    """Yield each `(a, b)` for which a value is `a / b` or `a * (1 / b)`."""
    if operands := operands_of(value, "div"):
        yield operands
    for numerator, factor in _commuted_operands(value, "mul"):
        reciprocal = operands_of(factor, "div")
        if reciprocal and _scalar_constant(reciprocal[0]) == 1:
            yield numerator, reciprocal[1]


class RecognizeSoftmax(RewritePattern):
    """Matches `e / sum(e)`, where `e = exp(x - max(x))`.

    The form without the max is left alone: it overflows where a softmax does not.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if not _is_float_op(op, "mul", "div"):
            return
        for exponentials, denominator in _match_quotients(op.result):
            total = _match_reduction(denominator, "sum")
            exponent = operands_of(exponentials, "exp")
            if total is None or total.operand is not exponentials or not exponent:
                continue
            difference = operands_of(exponent[0], "sub")
            if not difference:
                continue
            x, shift = difference
            maximum = _Reduction(x, total.over)
            if _match_reduction(shift, "max") == maximum:
                softmax = AxesBuilder(rewriter.insert).make(axes.SoftmaxOp, [x], over=maximum.ordered_axes())
                replace_op(op, softmax, rewriter)
                return


# Layer norm.


def _match_mean(value: SSAValue) -> _Reduction | None:
    """Match `sum(x) / n` or `sum(x) * (1 / n)`, where n is the number of terms in the sum."""
    quotient = operands_of(value, "div")
    candidates = [quotient] if quotient else _commuted_operands(value, "mul")
    for total, factor in candidates:
        reduction = _match_reduction(total, "sum")
        if reduction is None:
            continue
        count = product(type_of(reduction.operand).lengths[name] for name in reduction.over)

        # A dynamic count is spelled as a division by an `axes.length`.
        length_op = factor.owner
        if isinstance(length_op, axes.LengthOp):
            is_count = length_op.value.data == count and not length_op.type.names
            return reduction if quotient and is_count else None

        number = _scalar_constant(factor)
        if isinstance(count, int) and count != 0 and number:
            expected = count if quotient else 1 / count
            return reduction if _is_near(number, expected, type_of(value).dtype) else None
    return None


def _match_square(value: SSAValue) -> SSAValue | None:
    """Return x if a value is `x * x`, or else None."""
    operands = operands_of(value, "mul")
    return operands[0] if operands and operands[0] is operands[1] else None


def _match_mean_square(value: SSAValue, over: set[str]) -> SSAValue | None:
    """Return x if a value is the mean of `x * x` over the given axes, or else None."""
    mean = _match_mean(value)
    return _match_square(mean.operand) if mean is not None and mean.over == over else None


def _match_power(value: SSAValue, exponent: float) -> SSAValue | None:
    """Return x if a value is `pow(x, exponent)`, or else None."""
    operands = operands_of(value, "pow")
    return operands[0] if operands and _scalar_constant(operands[1]) == exponent else None


def _match_square_root(value: SSAValue) -> SSAValue | None:
    """Return x if a value is `sqrt(x)` or `pow(x, 0.5)`, or else None."""
    operands = operands_of(value, "sqrt")
    return operands[0] if operands else _match_power(value, 0.5)


def _strip_clamp_at_zero(value: SSAValue) -> SSAValue:
    """Return x if a value is `max(x, 0)` or `relu(x)`, or else the value itself."""
    for x, limit in _commuted_operands(value, "max"):
        if _scalar_constant(limit) == 0:
            return x
    operands = operands_of(value, "relu")
    return operands[0] if operands else value


def _is_variance(value: SSAValue, x: SSAValue, mean: SSAValue, over: set[str]) -> bool:
    """Tell whether a value is `mean((x - mean)**2)`, or `mean(x**2) - mean**2`, perhaps clamped at zero."""
    centred = _match_mean_square(value, over)
    if centred is not None:
        return tuple(operands_of(centred, "sub")) == (x, mean)
    terms = operands_of(_strip_clamp_at_zero(value), "sub")
    if not terms:
        return False
    return _match_mean_square(terms[0], over) is x and _match_square(terms[1]) is mean


class _Product(NamedTuple):
    """A value written as `product(factors) / product(sqrt(r) for r in radicands)`."""

    factors: list[SSAValue]
    radicands: list[SSAValue]


def _factorize(value: SSAValue, depth: int = MAX_PRODUCT_DEPTH) -> _Product:
    """Split a value into its factors, and the values by whose square roots it is divided."""
    radicand = _match_power(value, -0.5)
    if radicand is not None:
        return _Product([], [radicand])
    if depth > 0:
        if operands := operands_of(value, "mul"):
            left = _factorize(operands[0], depth - 1)
            right = _factorize(operands[1], depth - 1)
            return _Product(left.factors + right.factors, left.radicands + right.radicands)
        if operands := operands_of(value, "div"):
            radicand = _match_square_root(operands[1])
            if radicand is not None:
                numerator = _factorize(operands[0], depth - 1)
                return _Product(numerator.factors, [*numerator.radicands, radicand])
    if _scalar_constant(value) == 1:
        return _Product([], [])
    return _Product([value], [])


class _NormCandidate(NamedTuple):
    """A value written as `(x - mean) * gain + shift`. Whether `mean` is x's mean is not yet checked."""

    x: SSAValue
    mean: SSAValue
    gain: _Product
    shift: SSAValue | None


def _norm_candidates(value: SSAValue) -> Iterator[_NormCandidate]:
    """Yield each way to read a value as `(x - mean) * gain + shift`."""
    # The usual form is a product, one of whose factors is x - mean.
    factors, radicands = _factorize(value)
    for position, factor in enumerate(factors):
        if difference := operands_of(factor, "sub"):
            x, mean = difference
            other_factors = factors[:position] + factors[position + 1 :]
            yield _NormCandidate(x, mean, _Product(other_factors, radicands), shift=None)

    # Keras multiplies it out, as x * gain + (shift - mean * gain).
    for scaled, offset in _commuted_operands(value, "add"):
        difference = operands_of(offset, "sub")
        if not difference:
            continue
        shift, scaled_mean = difference
        for x, gain in _commuted_operands(scaled, "mul"):
            for mean, gain_of_mean in _commuted_operands(scaled_mean, "mul"):
                if gain_of_mean is gain:
                    yield _NormCandidate(x, mean, _factorize(gain), shift)


def _match_epsilon(radicand: SSAValue, x: SSAValue, mean: SSAValue, over: set[str]) -> float | None:
    """Return epsilon if `radicand` is x's variance plus that number, or else None."""
    for variance, addend in _commuted_operands(radicand, "add"):
        epsilon = _scalar_constant(addend)
        if epsilon is not None and _is_variance(variance, x, mean, over):
            return epsilon
    return None


class RecognizeNormalize(RewritePattern):
    """Matches `(x - mean) / sqrt(variance + epsilon)`, with any other factors, or multiplied out."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if not _is_float_op(op, "mul", "div", "add"):
            return
        for x, mean, gain, shift in _norm_candidates(op.result):
            if len(gain.radicands) != 1:
                continue
            reduction = _match_mean(mean)
            if reduction is None or reduction.operand is not x:
                continue
            epsilon = _match_epsilon(gain.radicands[0], x, mean, reduction.over)
            if epsilon is None:
                continue

            build = AxesBuilder(rewriter.insert)
            literal = LiteralAttr.of(epsilon, op.type.dtype)
            y = build.expr(build.make(axes.NormalizeOp, [x], over=reduction.ordered_axes(), epsilon=literal))
            for factor in gain.factors:
                y = y * factor
            if shift is not None:
                y = y + shift
            replace_op(op, y.value, rewriter)
            return


# GELU. A polynomial in t is a list of coefficients, starting with the constant term.

_T = [0, 1]
_T_TO_THE_8TH = [0, 0, 0, 0, 0, 0, 0, 0, 1]
_GELU_OUTER = [0, 0.5, 0, 0, 0, 0, 0, 0, 0, 0.5]
"""The polynomial `t * (1 + t**8) / 2`: GELU, with t in place of x and t**8 in place of the erf or tanh.

The high power keeps the two apart, so that a polynomial in one variable can stand for one in two.
"""
_GELU_INNER = {
    "erf": [0, math.sqrt(0.5)],
    "tanh": [0, axes.GeluOp.SLOPE, 0, axes.GeluOp.SLOPE * axes.GeluOp.CUBIC],
}
"""The polynomial in x that each form of GELU passes to its function."""


def _arithmetic_operands(value: SSAValue) -> Sequence[SSAValue]:
    """Return the operands of the product, sum or quotient that defines a value, or nothing."""
    return operands_of(value, "mul") or operands_of(value, "add") or operands_of(value, "div")


def _subexpressions(value: SSAValue, depth: int = MAX_POLYNOMIAL_DEPTH) -> Iterator[SSAValue]:
    """Yield the operands of a value's arithmetic, and recursively those of each operand with no other use."""
    if depth == 0:
        return
    for x in _arithmetic_operands(value):
        yield x
        if x.has_one_use():
            yield from _subexpressions(x, depth - 1)


def _as_polynomial(
    value: SSAValue, leaves: Mapping[SSAValue, Sequence[float]], depth: int = MAX_POLYNOMIAL_DEPTH
) -> Array | None:
    """Return a value's coefficients as a polynomial, given those of some leaves, or None if it is not one."""
    if value in leaves:
        return np.array(leaves[value])
    number = _scalar_constant(value)
    if number is not None:
        return np.array([number])
    operands = _arithmetic_operands(value)
    if depth == 0 or not operands:
        return None
    left = _as_polynomial(operands[0], leaves, depth - 1)
    right = _as_polynomial(operands[1], leaves, depth - 1)
    if left is None or right is None:
        return None
    with np.errstate(all="ignore"):
        if operands_of(value, "mul"):
            return polynomial.polymul(left, right)
        if operands_of(value, "add"):
            return polynomial.polyadd(left, right)
        is_constant_divisor = len(right) == 1
        return left / right if is_constant_divisor else None


def _is_gelu(value: SSAValue, x: SSAValue, gate: SSAValue, function: str) -> bool:
    """Tell whether a value is GELU of x, where `gate` is the result of its erf or tanh, named `function`."""
    (gate_input,) = operands_of(gate, function)
    outer = _as_polynomial(value, {x: _T, gate: _T_TO_THE_8TH})
    inner = _as_polynomial(gate_input, {x: _T})
    for actual, expected in ((outer, _GELU_OUTER), (inner, _GELU_INNER[function])):
        if actual is None or len(actual) != len(expected):
            return False
        if not _is_near(actual, expected, type_of(value).dtype):
            return False
    return True


class RecognizeGelu(RewritePattern):
    """Matches `x * (1 + f(p(x))) / 2`, where f is erf or tanh, and p is the polynomial that goes with it.

    Both parts are compared as expanded polynomials, so it does not matter how an exporter grouped them.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if not _is_float_op(op, "mul", "div"):
            return
        candidates = list(dict.fromkeys(_subexpressions(op.result)))
        for function in _GELU_INNER:
            gates = [y for y in candidates if operands_of(y, function) and y.has_one_use()]
            for gate in gates:
                x = next((x for x in candidates if _is_gelu(op.result, x, gate, function)), None)
                if x is not None:
                    properties = {"approximate": UnitAttr()} if function == "tanh" else {}
                    gelu = AxesBuilder(rewriter.insert).make(axes.GeluOp, [x], **properties)
                    replace_op(op, gelu, rewriter)
                    return


@dataclass(frozen=True)
class RecognizeComposites(Pass):
    """The `recognize-composites` pass."""

    name = "recognize-composites"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [RecognizeSoftmax(), RecognizeNormalize(), RecognizeGelu()], repeat=False)
