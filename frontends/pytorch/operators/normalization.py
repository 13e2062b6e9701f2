"""ATen's softmax and its normalization layers, which stay whole for the compiler."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import sqrt
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import Integer, names_of, normalization, shape_of
from ngraph.frontends.positional.normalization import along_axis
from ngraph.frontends.pytorch.call import Call, Scalar, translates, translates_in_f32

Optional = SSAValue | None


@translates("softmax.int", "_softmax", "log_softmax.int", "_log_softmax", "_safe_softmax")
def softmax(op: Call, x: SSAValue, dim: int, half_to_float: bool = False) -> Any:
    build = op.build
    x, axis = op.along(op.expr(op.tensor(x, op.dtype)).value, dim)
    over = build.axes_at(x, [axis])
    if "log" in op.name:
        return normalization.log_softmax(build.named, x, over)
    return normalization.softmax(build.named, x, over, is_safe=op.name == "_safe_softmax")


@translates_in_f32("_softmax_backward_data")
def softmax_backward(op: Call, grad: SSAValue, y: SSAValue, dim: int, input_dtype: Any) -> Expr:
    weights = op.build.expr(op.at_least_1d(y))
    return weights * (op.build.expr(grad) - op.build.reduce("sum", (weights * grad).value, [dim], True))


def _affine(y: Expr, weight: Optional, bias: Optional) -> Expr:
    if weight is not None:
        y = y * weight
    return y if bias is None else y + bias


def _normalized(op: Call, x: SSAValue, positions: Sequence[int], epsilon: Scalar) -> tuple[Expr, Expr, Expr]:
    """Return x normalized over some axes, and its mean and inverse deviation, in which those are 1 long."""
    build = op.build
    mean = build.expr(build.reduce("mean", x, positions, True))
    centred = build.expr(x) - mean
    variance = build.expr(build.reduce("mean", (centred * centred).value, positions, True))
    inverse_deviation = 1 / sqrt(variance + op.expr(epsilon, mean.dtype))
    # A gradient reads the moments, which the composite op would then compute a second time.
    if not isinstance(epsilon, float) or (op.name.startswith("native") and op.is_used(1)):
        return centred * inverse_deviation, mean, inverse_deviation
    y = normalization.normalize(build.named, x, build.axes_at(x, positions), epsilon)
    return build.expr(y), mean, inverse_deviation


@translates_in_f32("layer_norm", "native_layer_norm")
def layer_norm(
    op: Call, x: SSAValue, shape: Sequence[Integer], weight: Optional, bias: Optional, epsilon: Scalar
) -> Any:
    y, mean, inverse_deviation = _normalized(op, x, range(-len(shape), 0), epsilon)
    y = _affine(y, weight, bias)
    if product(op.shape(shape)) == 0:
        mean = op.build.expr(op.build.full(shape_of(mean.value), 0, mean.dtype))
    return y if op.name == "layer_norm" else [y, mean, inverse_deviation]


@translates_in_f32("rms_norm")
def rms_norm(
    op: Call, x: SSAValue, shape: Sequence[Integer], weight: Optional, epsilon: float | None
) -> Expr:
    values = op.build.expr(x)
    if epsilon is None:
        epsilon = float(np.finfo(values.dtype).eps)
    mean_square = op.build.expr(op.build.reduce("mean", (values * values).value, range(-len(shape), 0), True))
    return _affine(values * (1 / sqrt(mean_square + epsilon)), weight, None)


def _per_channel(op: Call, x: SSAValue, *operands: Optional) -> list[Any]:
    return [each and along_axis(op.build, op.expr(each).value, x, 1, "an operand") for each in operands]


@translates_in_f32("native_group_norm")
def native_group_norm(op: Call, x: SSAValue, weight: Optional, bias: Optional, *settings: Any) -> list[Any]:
    build = op.build
    *_, groups, epsilon = settings
    batch, channels, *lengths = shape_of(x)
    grouped = build.reshape(x, [batch, groups, channels // groups, *lengths])
    y, mean, inverse_deviation = _normalized(op, grouped, range(2, len(shape_of(grouped))), epsilon)
    y = _affine(build.expr(build.reshape(y.value, shape_of(x))), *_per_channel(op, x, weight, bias))
    return [y, *(build.reshape(each.value, [batch, groups]) for each in (mean, inverse_deviation))]


@translates_in_f32("group_norm")
def group_norm(op: Call, x: SSAValue, groups: int, weight: Optional, bias: Optional, epsilon: float) -> Any:
    return native_group_norm(op, x, weight, bias, groups, epsilon)[0]


@translates_in_f32("instance_norm", "batch_norm")
def batch_norm(
    op: Call,
    x: SSAValue,
    weight: Optional,
    bias: Optional,
    mean: Optional,
    variance: Optional,
    uses_own_moments: bool,
    momentum: float,
    epsilon: float,
) -> Any:
    """Normalize each channel. A call that also updates running statistics has been functionalized by now."""
    weight, bias, mean, variance = _per_channel(op, x, weight, bias, mean, variance)
    if not uses_own_moments:
        assert mean is not None and variance is not None
        return normalization.batch_norm(op.build, x, mean, variance, weight, bias, epsilon)
    spatial = range(2, len(names_of(x)))
    y, _, _ = _normalized(op, x, spatial if op.name == "instance_norm" else [0, *spatial], epsilon)
    return _affine(y, weight, bias)


@translates_in_f32("_native_batch_norm_legit_no_training")
def batch_norm_in_eval_mode(op: Call, *arguments: Any) -> list[Any]:
    x, weight, bias, mean, variance, momentum, epsilon = arguments
    no_moments = op.build.full([0], 0, op.dtype)
    return [batch_norm(op, x, weight, bias, mean, variance, False, momentum, epsilon), no_moments, no_moments]
