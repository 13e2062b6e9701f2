"""Ops that are worth recognising whole. Each carries its decomposition into primitives."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects import scalars
from ngraph.dialects.attributes import LiteralAttr, NamesAttr
from ngraph.dialects.tensor_axes.base import AxesOp, Named, TensorType, check_axes, tensor_syntax, type_of
from ngraph.support.dtypes import F64, FLOATS

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


class CompositeOp(AxesOp):
    x = operand_def(TensorType)

    def infer(self) -> TensorType:
        scalars.common_dtype([type_of(self.x).dtype], FLOATS)
        return type_of(self.x)

    def decompose(self, build: AxesBuilder) -> SSAValue:
        raise NotImplementedError


@irdl_op_definition
class SoftmaxOp(CompositeOp):
    """`axes.softmax %x over [K]`: `exp(x)` over its sum."""

    name = "axes.softmax"
    over = prop_def(NamesAttr)
    assembly_format = tensor_syntax("%x `over` $over")

    def infer(self) -> TensorType:
        check_axes(self.over.data, type_of(self.x))
        return super().infer()

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        x, axes = inputs[0].values.astype(F64), inputs[0].axes(self.over.data)
        powers = np.exp(x - x.max(axes, keepdims=True, initial=-np.inf))
        return Named(np.asarray(powers / powers.sum(axes, keepdims=True)), inputs[0].names)

    def decompose(self, build: AxesBuilder) -> SSAValue:
        powers = build.apply("exp", build.apply("sub", self.x, build.reduce("max", self.x, self.over.data)))
        # The sum is at least 1, so its reciprocal is safe, and a product is several times as fast.
        return build.apply("mul", powers, build.apply("div", 1, build.reduce("sum", powers, self.over.data)))

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        mean = build.reduce("sum", build.apply("mul", cotangent, self.result), self.over.data)
        return build.apply("mul", self.result, build.apply("sub", cotangent, mean))


@irdl_op_definition
class NormalizeOp(CompositeOp):
    """`axes.normalize %x over [F] epsilon 1.0e-5`: `(x - mean) / sqrt(variance + epsilon)`."""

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
        x, axes = inputs[0].values.astype(F64), inputs[0].axes(self.over.data)
        count = np.float64(math.prod(x.shape[axis] for axis in axes))
        centred = x - x.sum(axes, keepdims=True) / count
        variance = np.square(centred).sum(axes, keepdims=True) / count
        return Named(np.asarray(centred / np.sqrt(variance + self.epsilon.data.array(F64))), inputs[0].names)

    def decompose(self, build: AxesBuilder) -> SSAValue:
        return build.apply("mul", *self._centred_and_gain(build))

    def _centred_and_gain(self, build: AxesBuilder) -> tuple[SSAValue, SSAValue]:
        centred = build.apply("sub", self.x, build.mean(self.x, self.over.data))
        variance = build.mean(build.apply("mul", centred, centred), self.over.data)
        deviation = build.apply("sqrt", build.apply("add", variance, float(self.epsilon.data.array(F64))))
        return centred, build.apply("div", 1, deviation)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        along = build.apply(
            "mul", self.result, build.mean(build.apply("mul", cotangent, self.result), self.over.data)
        )
        across = build.apply(
            "sub", build.apply("sub", cotangent, build.mean(cotangent, self.over.data)), along
        )
        return build.apply("mul", across, self._centred_and_gain(build)[1])


@irdl_op_definition
class GeluOp(CompositeOp):
    """`axes.gelu %x`: `x * (1 + erf(x / sqrt(2))) / 2`.

    With `approximate`, `tanh(SLOPE * (x + CUBIC * x**3))` stands in for the erf.
    """

    name = "axes.gelu"
    approximate = opt_prop_def(UnitAttr)
    assembly_format = tensor_syntax("%x (`approximate` $approximate^)?")

    SLOPE: ClassVar[float] = math.sqrt(2 / math.pi)
    CUBIC: ClassVar[float] = 0.044715

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        x = inputs[0].values.astype(F64)
        if self.approximate:
            share = 1 / (1 + np.exp(-2 * self.SLOPE * (x + self.CUBIC * x**3)))
        else:
            share = (1 + scalars.erf(x / math.sqrt(2))) / 2
        return Named(np.asarray(x * share), inputs[0].names)

    def decompose(self, build: AxesBuilder) -> SSAValue:
        return build.apply("mul", self.x, self._share(build))

    def _share(self, build: AxesBuilder) -> SSAValue:
        """How much of x passes. `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, which costs less."""
        f, x = build.apply, self.x
        if self.approximate:
            return f("sigmoid", f("mul", x, self._rate(build, self.CUBIC)))
        return f("mul", f("add", f("erf", f("mul", x, math.sqrt(0.5))), 1), 0.5)

    def _rate(self, build: AxesBuilder, square: float) -> SSAValue:
        f = build.apply
        return f("add", f("mul", f("mul", self.x, self.x), 2 * self.SLOPE * square), 2 * self.SLOPE)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        f, x, share = build.apply, self.x, self._share(build)
        if self.approximate:
            density = f("mul", f("mul", share, f("sub", 1, share)), self._rate(build, 3 * self.CUBIC))
        else:
            density = f("mul", f("exp", f("mul", f("mul", x, x), -0.5)), 1 / math.sqrt(2 * math.pi))
        return f("mul", cotangent, f("add", share, f("mul", x, density)))
