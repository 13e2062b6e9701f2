"""Composite ops: formulas that passes want to see whole, each with its decomposition into primitives."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import operand_def, opt_prop_def, prop_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects import scalars
from ngraph.dialects.attributes import LiteralAttr, NamesAttr
from ngraph.dialects.operators import erf, exp, maximum, sigmoid, sqrt
from ngraph.dialects.tensor_axes.base import AxesOp, Named, TensorType, check_axes, tensor_syntax, type_of
from ngraph.dialects.tensor_axes.expr import Expr
from ngraph.support.dtypes import F64, FLOATS, Array
from ngraph.support.third_party.xdsl_ops import op_definition

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


class CompositeOp(AxesOp):
    """The base of an op on a tensor `x` that the `decompose` pass rewrites into primitives."""

    x = operand_def(TensorType)

    def infer(self) -> TensorType:
        scalars.common_dtype([type_of(self.x).dtype], FLOATS)
        return type_of(self.x)

    def decompose(self, build: AxesBuilder) -> SSAValue:
        """Build this op's result from primitive ops."""
        raise NotImplementedError


@op_definition
class SoftmaxOp(CompositeOp):
    """The softmax over some axes: `exp(x)` divided by its sum.

    Example: `axes.softmax %x over [K]`

    A row that is all -inf gives NaN, or with `safe` zeros, as attention wants for a query with no keys.
    """

    name = "axes.softmax"
    over = prop_def(NamesAttr)
    safe = opt_prop_def(UnitAttr)
    assembly_format = tensor_syntax("%x `over` $over (`safe` $safe^)?")

    def infer(self) -> TensorType:
        check_axes(self.over.data, type_of(self.x))
        return super().infer()

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        (x,) = inputs
        return Named(self.of_array(x.values.astype(F64), x.axes(self.over.data), bool(self.safe)), x.names)

    @staticmethod
    def of_array(x: Array, axes: tuple[int, ...], is_safe: bool) -> Array:
        largest = x.max(axes, keepdims=True, initial=-np.inf)
        powers = np.exp(x - largest)
        y = powers / powers.sum(axes, keepdims=True)
        return np.where(largest == -np.inf, 0, y) if is_safe else np.asarray(y)

    def decompose(self, build: AxesBuilder) -> SSAValue:
        largest = build.expr(build.reduce("max", self.x, self.over.data))
        if self.safe:  # The two bounds change only a row that is all -inf, whose powers and sum are then 0.
            largest = maximum(largest, float(ml_dtypes.finfo(self.type.dtype).min))
        powers = exp(build.expr(self.x) - largest)
        total = build.expr(build.reduce("sum", powers.value, self.over.data))
        if self.safe:
            total = maximum(total, 1)
        # The sum is at least 1, so its reciprocal is safe, and a product is several times as fast.
        return (powers * (1 / total)).value

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        g = build.expr(cotangent)
        y = build.expr(self.result)
        weighted_mean = build.reduce("sum", (g * y).value, self.over.data)
        return (y * (g - weighted_mean)).value


@op_definition
class NormalizeOp(CompositeOp):
    """A layer norm over some axes, without scale or bias: `(x - mean) / sqrt(variance + epsilon)`.

    Example: `axes.normalize %x over [F] epsilon 1.0e-5`
    """

    name = "axes.normalize"
    over = prop_def(NamesAttr)
    epsilon = prop_def(LiteralAttr)
    assembly_format = tensor_syntax("%x `over` $over `epsilon` $epsilon")

    def infer(self) -> TensorType:
        check_axes(self.over.data, type_of(self.x))
        if mismatch := self.epsilon.data.mismatch(F64, scalar=True):
            raise VerifyException(mismatch)
        return super().infer()

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        x = inputs[0].values.astype(F64)
        axes = inputs[0].axes(self.over.data)
        count = np.float64(math.prod(x.shape[axis] for axis in axes))
        centred = x - x.sum(axes, keepdims=True) / count
        variance = np.square(centred).sum(axes, keepdims=True) / count
        return Named(np.asarray(centred / np.sqrt(variance + self.epsilon.data.array(F64))), inputs[0].names)

    def decompose(self, build: AxesBuilder) -> SSAValue:
        centred = self._centred(build)
        return (centred * self._inverse_deviation(centred)).value

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        # Normalizing ignores shifts and scalings, so the cotangent loses its mean and its projection on y.
        g = build.expr(cotangent)
        y = build.expr(self.result)
        projection = y * self._mean(g * y)
        remainder = g - self._mean(g) - projection
        return (remainder * self._inverse_deviation(self._centred(build))).value

    def _mean(self, x: Expr) -> Expr:
        return x.wrap(x.build.mean(x.value, self.over.data))

    def _centred(self, build: AxesBuilder) -> Expr:
        x = build.expr(self.x)
        return x - self._mean(x)

    def _inverse_deviation(self, centred: Expr) -> Expr:
        variance = self._mean(centred * centred)
        epsilon = float(self.epsilon.data.array(F64))
        return 1 / sqrt(variance + epsilon)


@op_definition
class GeluOp(CompositeOp):
    """The GELU activation: `x * (1 + erf(x / sqrt(2))) / 2`.

    Example: `axes.gelu %x`

    With `approximate`, `tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))` stands in for the erf.
    """

    name = "axes.gelu"
    approximate = opt_prop_def(UnitAttr)
    assembly_format = tensor_syntax("%x (`approximate` $approximate^)?")

    # The approximation is `tanh(SLOPE * (x + CUBIC * x**3))`.
    SLOPE: ClassVar[float] = math.sqrt(2 / math.pi)
    CUBIC: ClassVar[float] = 0.044715

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        x = inputs[0].values.astype(F64)
        if self.approximate:
            cdf = 1 / (1 + np.exp(-2 * self.SLOPE * (x + self.CUBIC * x**3)))
        else:
            cdf = (1 + scalars.erf(x / math.sqrt(2))) / 2
        return Named(np.asarray(x * cdf), inputs[0].names)

    def decompose(self, build: AxesBuilder) -> SSAValue:
        x = build.expr(self.x)
        return (x * self._cdf(x)).value

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        x = build.expr(self.x)
        cdf = self._cdf(x)
        if self.approximate:
            density = cdf * (1 - cdf) * self._quadratic(x, 3 * self.CUBIC)
        else:
            density = exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
        return (build.expr(cotangent) * (cdf + x * density)).value

    def _cdf(self, x: Expr) -> Expr:
        """Build the normal distribution's CDF, or its approximation, which GELU multiplies x by."""
        if self.approximate:
            # `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, which costs less.
            return sigmoid(x * self._quadratic(x, self.CUBIC))
        return (erf(x * math.sqrt(0.5)) + 1) * 0.5

    def _quadratic(self, x: Expr, coefficient: float) -> Expr:
        """Build `2 * SLOPE * (1 + coefficient * x**2)`."""
        return x * x * (2 * self.SLOPE * coefficient) + 2 * self.SLOPE
