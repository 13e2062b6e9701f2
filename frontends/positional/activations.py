"""The activation functions of all importers, which map their own names and defaults onto these.

The notes at the top of `formulas` apply here too. `relu`, `sigmoid` and `tanh` are primitive ops, and are in
`dialects.operators`.
"""

from xdsl.dialects.builtin import UnitAttr

from ngraph.dialects.operators import clip, exp, minimum, relu, sigmoid, sqrt, tanh, where
from ngraph.dialects.tensor_axes import Expr, GeluOp
from ngraph.frontends.positional.formulas import EXP_DOMINATES, expm1, log1p, magnitude

SELU_ALPHA = 1.6732632423543772
SELU_GAIN = 1.0507009873554805


# Piecewise linear functions.


def affine(x: Expr, slope: float, offset: float) -> Expr:
    return x * slope + offset


def relu6(x: Expr) -> Expr:
    return minimum(relu(x), 6)


def leaky_relu(x: Expr, slope: Expr | float, leaks_at_zero: bool = False) -> Expr:
    """Return x above zero, and `x * slope` below. With a tensor of slopes, this is PReLU.

    The gradient at zero is 1, or else `slope` if `leaks_at_zero`, as in TensorFlow.
    """
    if leaks_at_zero:
        return where(x > 0, x, x * slope)
    return where(x < 0, x * slope, x)


def thresholded_relu(x: Expr, threshold: float, inclusive: bool = False) -> Expr:
    """Return x above the threshold, and 0 elsewhere. If `inclusive`, the threshold and NaN pass too."""
    if inclusive:
        return where(x < threshold, 0, x)
    return where(x > threshold, x, 0)


def general_relu(
    x: Expr, negative_slope: float = 0, max_value: float | None = None, threshold: float = 0
) -> Expr:
    """Return x from the threshold up to `max_value`, and `(x - threshold) * negative_slope` below."""
    y = thresholded_relu(x, threshold) if threshold else relu(x)
    if max_value is not None:
        y = minimum(y, max_value)
    if negative_slope:
        y = where(x < threshold, (x - threshold) * negative_slope, y)
    return y


def hard_sigmoid(x: Expr, slope: float, offset: float = 0.5) -> Expr:
    return minimum(relu(affine(x, slope, offset)), 1)


def hard_tanh(x: Expr) -> Expr:
    return clip(x, -1, 1)


def shrink(x: Expr, limit: float, bias: float, compared: Expr | None = None) -> Expr:
    """Return 0 within ±limit and for NaN, and elsewhere x moved toward zero by `bias`.

    A hard shrink has no bias, and a soft shrink's bias is its limit. An integer x cannot be compared with a
    fractional limit, so `compared` may give the same numbers as floats.
    """
    if compared is None:
        compared = x
    above = where(compared > limit, x - bias, 0)
    return where(compared < -limit, x + bias, above)


# Exponential linear units.


def elu(x: Expr, alpha: float = 1, width: float = 1, gain: float = 1, curves_at_zero: bool = False) -> Expr:
    """Return `gain * x` from zero on, and `gain * alpha * (exp(x / width) - 1)` below.

    With `curves_at_zero` the gradient at 0 is the curve's, as in PyTorch, and not the line's.
    """
    is_curved = x <= 0 if curves_at_zero else x < 0
    curve = expm1(where(is_curved, x, 0) / width) * alpha
    return where(is_curved, curve, x) * gain


def selu(x: Expr, alpha: float = SELU_ALPHA, gain: float = SELU_GAIN) -> Expr:
    return elu(x, alpha, gain=gain)


def celu(x: Expr, alpha: float = 1) -> Expr:
    return elu(x, alpha, width=alpha)


# Functions that multiply x by a gate.


def silu(x: Expr, slope: float = 1) -> Expr:
    """Return `x * sigmoid(x * slope)`, which is also called swish."""
    return x * sigmoid(x if slope == 1 else x * slope)


def hard_swish(x: Expr) -> Expr:
    return x * hard_sigmoid(x, 1 / 6)


def gelu(x: Expr, approximate: bool = False) -> Expr:
    """Return GELU, by erf or else by its tanh approximation."""
    properties = {"approximate": UnitAttr()} if approximate else {}
    return x.wrap(x.build.make(GeluOp, [x.value], **properties))


def mish(x: Expr) -> Expr:
    """Return `x * tanh(softplus(x))`, in which the gate is a ratio of polynomials in exp(x)."""
    # Beyond `EXP_DOMINATES` the gate rounds to 1, and the clamp keeps the square from overflowing.
    power = exp(minimum(x, EXP_DOMINATES))
    numerator = power * (power + 2)
    return x * (numerator / (numerator + 2))


# Other smooth functions.


def softplus(x: Expr) -> Expr:
    """Return log(1 + exp(x)), as `max(x, 0) + log1p(exp(-|x|))`, which cannot overflow."""
    excess = log1p(exp(-magnitude(x)))
    return where(x < 0, 0, x) + excess


def log_sigmoid(x: Expr) -> Expr:
    return -softplus(-x)


def softsign(x: Expr) -> Expr:
    return x / (abs(x) + 1)


def scaled_tanh(x: Expr, gain: float, slope: float) -> Expr:
    return tanh(x * slope) * gain


def tanh_shrink(x: Expr) -> Expr:
    return x - tanh(x)


def squareplus(x: Expr) -> Expr:
    return (x + sqrt(x * x + 4)) * 0.5


def sparse_plus(x: Expr) -> Expr:
    """Return 0 below -1, x above 1, and the parabola that joins them in between."""
    shifted = relu(x + 1)
    return where(x < 1, shifted * shifted * 0.25, x)
