"""The ops of a kernel's body that give a scalar without touching a tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue
from xdsl.irdl import (
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects import scalars
from ngraph.dialects.attributes import (
    LengthAttr,
    LiteralAttr,
    NameAttr,
)
from ngraph.dialects.kernels.body import BodyOp
from ngraph.dialects.kernels.types import (
    SCALAR_TYPES,
    arithmetic_dtype,
    scalar_dtype,
)
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.text.syntax import syntax
from ngraph.support.dtypes import NAMES, NUMBERS, DType
from ngraph.support.third_party.xdsl_ops import op_definition


@op_definition
class ScalarOp(BodyOp):
    """A scalar constant.

    Example: `kernels.scalar 0.5 : f32`
    """

    name = "kernels.scalar"
    value = prop_def(LiteralAttr)
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = "$value attr-dict `:` type($result)"

    def check(self) -> None:
        if mismatch := self.value.data.mismatch(scalar_dtype(self.result), scalar=True):
            raise VerifyException(mismatch)


@op_definition
class IndexOp(BodyOp):
    """The value of an index expression, as a number.

    Example: `kernels.index T : i32`
    """

    name = "kernels.index"
    value = prop_def(LengthAttr)
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = "$value attr-dict `:` type($result)"

    def indices(self) -> Sequence[Length]:
        return [self.value.data]

    def map_indices(self, change: Callable[[Length], Length]) -> None:
        self.value = LengthAttr(change(self.value.data))

    def check(self) -> None:
        scalars.common_dtype([arithmetic_dtype(self.result)], NUMBERS)


@op_definition
class ClockOp(BodyOp):
    """The device's time in nanoseconds, as an i64.

    Example: `%now = kernels.clock`
    """

    name = "kernels.clock"
    result = result_def(i64)
    assembly_format = "attr-dict"


@op_definition
class ApplyOp(BodyOp):
    """An elementwise function of scalars: `bitcast`, or any that the `axes` dialect has an op for.

    Example: `kernels.apply add %a, %b : f32`

    16-bit floats can only be selected and converted. Arithmetic on them needs a cast to f32 first.
    """

    name = "kernels.apply"
    function = prop_def(NameAttr)
    inputs = var_operand_def()
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = syntax("$function %inputs attr-dict `:` type($result)")

    @staticmethod
    def of(function: str, operands: Sequence[SSAValue], dtype: DType) -> ApplyOp:
        properties = {"function": NameAttr(function)}
        return ApplyOp.create(operands=operands, result_types=[SCALAR_TYPES[dtype]], properties=properties)

    def check(self) -> None:
        if self.function.data == "bitcast" and len(self.inputs) == 1:
            scalars.check_bitcast(scalar_dtype(self.inputs[0]), scalar_dtype(self.result))
            return
        if self.function.data not in scalars.FUNCTIONS:
            raise VerifyException(f"there is no function '{self.function.data}'")
        # The `MOVING` functions only select or convert, so they alone may take 16-bit floats.
        if self.function.data not in scalars.MOVING:
            for x in self.inputs:
                arithmetic_dtype(x)  # This refuses 16-bit floats.
        declared = scalar_dtype(self.result)
        dtype = scalars.result_dtype(self.function.data, [scalar_dtype(x) for x in self.inputs], declared)
        if dtype != declared:
            raise VerifyException(f"the result is {NAMES[dtype]}, but is declared {self.result.type}")
