"""Elementwise ops: one for each function in `scalars.FUNCTIONS`. Operands broadcast by name.

%1 = axes.add %0, %b : !axes.tensor<N:?, H:100, f32>
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, var_operand_def

from ngraph.dialects import scalars
from ngraph.dialects.tensor_axes.base import AxesOp, Named, TensorType, tensor_syntax, union
from ngraph.dialects.tensor_axes.leaves import ConstantOp
from ngraph.support.dtypes import KIND_WORDS

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


class ElementwiseOp(AxesOp):
    inputs = var_operand_def(TensorType)
    assembly_format = tensor_syntax("%inputs")

    @property
    def function(self) -> str:
        return self.name.removeprefix("axes.")

    @property
    def commutes(self) -> bool:
        return scalars.FUNCTIONS[self.function].associates or self.function in ("equal", "not_equal")

    @property
    def can_fail(self) -> bool:
        if scalars.may_invert_integers(self.function, self.type.dtype):
            exponent = self.inputs[1].owner
            return not (isinstance(exponent, ConstantOp) and (exponent.array >= 0).all())
        if not scalars.divides_integers(self.function, self.type.dtype):
            return False
        divisor = self.inputs[1].owner
        return not (isinstance(divisor, ConstantOp) and divisor.array.all())

    def infer(self) -> TensorType:
        dtype = scalars.result_dtype(
            self.function, [type.dtype for type in self.input_types], self.type.dtype
        )
        return TensorType.of(union(self.input_types), dtype)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        operands = [x.aligned(self.type.names) for x in inputs]
        return Named(scalars.apply(self.function, operands, self.type.dtype), self.type.names)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        derivative = scalars.FUNCTIONS[self.function].derivatives[position]
        return derivative(build.apply, cotangent, self.result, *self.inputs) if derivative else None


@irdl_op_definition
class CastOp(ElementwiseOp):
    """`axes.cast %a`: converted to the result's element type.

    An `implicit` cast is not the program's own. It widens the 16-bit operands of an operator that computes in
    f32, or rounds its result, and `promote-halves` may leave it out.
    """

    name = "axes.cast"
    implicit = opt_prop_def(UnitAttr)
    assembly_format = tensor_syntax("(`implicit` $implicit^)? %inputs")


def _define(function: str) -> type[ElementwiseOp]:
    class_name = f"{function.title().replace('_', '')}Op"
    name, definition = f"axes.{function}", scalars.FUNCTIONS[function]
    operands = ", ".join(["%a", "%b", "%c"][: definition.arity])
    doc = f"`{name} {operands}`: elementwise, on {KIND_WORDS.get(definition.kinds, 'numbers and bools')}."
    return irdl_op_definition(type(class_name, (ElementwiseOp,), {"name": name, "__doc__": doc}))


ELEMENTWISE = {name: CastOp if name == "cast" else _define(name) for name in scalars.FUNCTIONS}
