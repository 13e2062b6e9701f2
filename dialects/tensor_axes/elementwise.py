"""The elementwise ops: one for each function in `scalars.FUNCTIONS`.

Their operands broadcast by axis name, so `%b` may lack the axis N here:

    %1 = axes.add %0, %b : !axes.tensor<N:?, H:100, f32>
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import opt_prop_def, var_operand_def

from ngraph.dialects import scalars
from ngraph.dialects.tensor_axes.base import AxesOp, Named, TensorType, tensor_syntax, union
from ngraph.dialects.tensor_axes.expr import Expr
from ngraph.dialects.tensor_axes.leaves import ConstantOp
from ngraph.support.dtypes import KIND_WORDS
from ngraph.support.third_party.xdsl_ops import op_definition

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


class ElementwiseOp(AxesOp):
    """The base of the elementwise ops, which take their rules from `scalars.FUNCTIONS`."""

    inputs = var_operand_def(TensorType)
    assembly_format = tensor_syntax("%inputs")

    @property
    def function(self) -> str:
        """The op's key in `scalars.FUNCTIONS`, such as `add`."""
        return self.name.removeprefix("axes.")

    @property
    def commutes(self) -> bool:
        """Whether the two operands can be swapped."""
        # `is_associative` marks the functions that are both associative and commutative.
        return scalars.FUNCTIONS[self.function].is_associative or self.function in ("equal", "not_equal")

    @property
    def can_fail(self) -> bool:
        """Whether the op may divide an integer by zero, which only a constant operand rules out."""
        # A negative power of a signed integer divides by the base, which may be zero.
        if scalars.may_invert_integers(self.function, self.type.dtype):
            exponent = self.inputs[1].owner
            return not (isinstance(exponent, ConstantOp) and (exponent.array >= 0).all())
        if not scalars.divides_integers(self.function, self.type.dtype):
            return False
        divisor = self.inputs[1].owner
        return not (isinstance(divisor, ConstantOp) and divisor.array.all())

    def infer(self) -> TensorType:
        operand_dtypes = [type.dtype for type in self.input_types]
        dtype = scalars.result_dtype(self.function, operand_dtypes, declared=self.type.dtype)
        return TensorType.of(union(self.input_types), dtype)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        operands = [x.aligned(self.type.names) for x in inputs]
        return Named(scalars.apply(self.function, operands, self.type.dtype), self.type.names)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        derivative = scalars.FUNCTIONS[self.function].derivatives[position]
        if derivative is None:
            return None
        operands = [build.expr(x) for x in self.inputs]
        vjp: Expr = derivative(build.expr(cotangent), build.expr(self.result), *operands)
        return vjp.value


@op_definition
class CastOp(ElementwiseOp):
    """Each element converted to the result's element type.

    Example: `axes.cast %a : !axes.tensor<N:8, f32>`

    Floats saturate on the way to integers, and NaN gives 0.

    An `implicit` cast is one that the program did not ask for. It widens the 16-bit operands of an operator
    that computes in f32, or rounds its result, and `promote-halves` may leave it out.
    """

    name = "axes.cast"
    implicit = opt_prop_def(UnitAttr)
    assembly_format = tensor_syntax("(`implicit` $implicit^)? %inputs")


_SUMMARIES = {
    "add": "The sum `a + b`.",
    "sub": "The difference `a - b`.",
    "mul": "The product `a * b`.",
    "div": "The quotient `a / b`. Integers round toward zero, and an integer divisor of zero fails the call.",
    "floor_div": "The quotient `a / b`, rounded down. An integer divisor of zero fails the call.",
    "mod": "The remainder of `a / b`, with the sign of `b`. An integer divisor of zero fails the call.",
    "pow": "The power `a ** b`. A negative power of an integer rounds toward zero, and of 0 fails the call.",
    "max": "The larger of `a` and `b`.",
    "min": "The smaller of `a` and `b`.",
    "and": "The bitwise and of `a` and `b`.",
    "or": "The bitwise or of `a` and `b`.",
    "xor": "The bitwise exclusive or of `a` and `b`.",
    "not": "The bitwise complement of `a`.",
    "shift_right": "The logical right shift `a >> b`.",
    "equal": "The comparison `a == b`, as a bool.",
    "not_equal": "The comparison `a != b`, as a bool.",
    "less": "The comparison `a < b`, as a bool.",
    "less_equal": "The comparison `a <= b`, as a bool.",
    "greater": "The comparison `a > b`, as a bool.",
    "greater_equal": "The comparison `a >= b`, as a bool.",
    "neg": "The negation `-a`.",
    "abs": "The absolute value of `a`.",
    "sign": "The sign of `a`: -1, 0 or 1.",
    "relu": "The ReLU activation, `max(a, 0)`.",
    "floor": "The value `a`, rounded down to a whole number.",
    "ceil": "The value `a`, rounded up to a whole number.",
    "round": "The whole number nearest to `a`, with ties going to the even one.",
    "sqrt": "The square root of `a`.",
    "exp": "The exponential of `a`.",
    "log": "The natural logarithm of `a`.",
    "tanh": "The hyperbolic tangent of `a`.",
    "sigmoid": "The logistic function, `1 / (1 + exp(-a))`.",
    "erf": "The error function of `a`.",
    "sin": "The sine of `a`, which is in radians.",
    "cos": "The cosine of `a`, which is in radians.",
    "atan": "The arc tangent of `a`, in radians.",
    "where": "A selection: `b` where the bool `a` is true, and `c` elsewhere.",
    "stop_gradient": "The value `a` unchanged, which autodiff treats as a constant.",
}
"""The opening of each op's entry in the manual."""


def _define(function: str) -> type[ElementwiseOp]:
    """Create the op class for one function of `scalars.FUNCTIONS`, with its docstring for the manual."""
    definition = scalars.FUNCTIONS[function]
    name = f"axes.{function}"
    operands = ", ".join(["%a", "%b", "%c"][: definition.arity])
    kinds = KIND_WORDS.get(definition.kinds, "numbers and bools")
    summary = _SUMMARIES.get(function, f"The function `{function}`.")
    doc = f"{summary}\n\nExample: `{name} {operands}`\n\nIt works elementwise, on {kinds}."
    class_name = f"{function.title().replace('_', '')}Op"
    return op_definition(type(class_name, (ElementwiseOp,), {"name": name, "__doc__": doc}))


ELEMENTWISE = {name: CastOp if name == "cast" else _define(name) for name in scalars.FUNCTIONS}
"""The op class for each function's name."""
