"""ATen's activation functions, and the gradients of those that are kept whole."""

from xdsl.ir import SSAValue

from ngraph.dialects.operators import exp, relu, sigmoid, where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import activations
from ngraph.frontends.positional.formulas import expm1, log1p
from ngraph.frontends.positional.gradients import vjp
from ngraph.frontends.pytorch.call import Call, translates_pointwise
from ngraph.frontends.pytorch.operators.elementwise import formula_for


def _hard_tanh(x: Expr, low: Expr | float, high: Expr | float) -> Expr:
    """Clamp x. Unlike that of `clamp`, the gradient at a bound is 0."""
    return where(x <= low, low, where(x >= high, high, x))


def _elu(x: Expr, alpha: Expr, gain: Expr, input_scale: Expr) -> Expr:
    is_curved = x <= 0
    curve = expm1(where(is_curved, x, 0) * input_scale) * alpha
    return where(is_curved, curve, x) * gain


def _softplus(x: Expr, beta: Expr, threshold: Expr) -> Expr:
    is_linear = x * beta > threshold
    return where(is_linear, x, log1p(exp(where(is_linear, 0, x * beta))) / beta)


formula_for("relu")(relu)
formula_for("sigmoid")(sigmoid)
formula_for("silu")(activations.silu)
formula_for("mish")(activations.mish)
formula_for("elu")(_elu)
formula_for("softplus")(_softplus)
formula_for("hardtanh")(_hard_tanh)
formula_for("relu6")(lambda x: _hard_tanh(x, 0, 6))
formula_for("hardsigmoid")(lambda x: _hard_tanh(x + 3, 0, 6) / 6)
formula_for("hardswish")(lambda x: x * _hard_tanh(x + 3, 0, 6) / 6)
formula_for("leaky_relu")(lambda x, slope: activations.leaky_relu(x, slope, leaks_at_zero=True))
formula_for("log_sigmoid")(activations.log_sigmoid)
formula_for("gelu")(lambda x, approximate: activations.gelu(x, approximate == "tanh"))
formula_for("threshold_backward")(lambda grad, x, threshold: where(x <= threshold, 0, grad))


@translates_pointwise("gelu_backward")
def gelu_backward(op: Call, grad: Expr, x: Expr, approximate: str) -> SSAValue:
    def gelu(value: SSAValue) -> SSAValue:
        return activations.gelu(op.build.expr(value), approximate == "tanh").value

    return vjp(op.build, gelu, x.value, grad.value)
