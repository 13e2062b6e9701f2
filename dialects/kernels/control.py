"""Loops and branches around kernels, in an entry function.

Until kernels are outlined they pass tensors as values. After that they pass nothing: each tensor is
memory that was allocated outside, and the kernels inside write it.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Region
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import LengthAttr
from ngraph.dialects.kernels.types import TensorType, type_of
from ngraph.dialects.symbolic.lengths import as_variable, is_symbol
from ngraph.dialects.tensors import check_length
from ngraph.dialects.text.syntax import Op, syntax
from ngraph.support.dtypes import BOOL


@irdl_op_definition
class NextOp(Op):
    """Ends the body of a loop or a branch."""

    name = "kernels.next"
    values = var_operand_def(TensorType)
    traits = traits_def(IsTerminator())
    assembly_format = syntax("%values attr-dict")


def _one_step(stack: TensorType) -> TensorType:
    return TensorType.of(dict(stack.data.axes[1:]), stack.dtype)


class ControlOp(Op):
    outputs = var_result_def(TensorType)

    def check_body(self, body: Region, arguments: Sequence[Attribute], gives: Sequence[Attribute]) -> None:
        last = body.block.last_op
        if (
            body.block.arg_types != tuple(arguments)
            or not isinstance(last, NextOp)
            or last.operand_types != tuple(gives)
        ):
            raise VerifyException(
                "its body must take what it carries, and end with kernels.next of its results"
            )

    def check_condition(self) -> None:
        if self.operands[0].type != TensorType.of({}, BOOL):
            raise VerifyException("its condition must be one bool")


@irdl_op_definition
class RepeatOp(ControlOp):
    """`kernels.repeat ?t in 10 carrying (%h) { ... }`. Further results are stacked, step by step."""

    name = "kernels.repeat"
    counter = prop_def(LengthAttr)
    count = prop_def(LengthAttr)
    reverse = opt_prop_def(UnitAttr)
    carried = var_operand_def(TensorType)
    body = region_def("single_block")
    assembly_format = syntax(
        "$counter `in` $count (`reverse` $reverse^)? `carrying` ` ` `(` %carried `)` $body "
        "attr-dict (`:` type($outputs)^)?"
    )

    @property
    def symbol(self) -> str:
        name = as_variable(self.counter.data)
        if name is None or not is_symbol(name):
            raise VerifyException(f"its counter must be a symbol, such as ?t, not {self.counter.data}")
        return name

    def verify_(self) -> None:
        _ = self.symbol
        count, types = len(self.carried), [type_of(result) for result in self.outputs]
        check_length(self.count.data)
        stacks = types[count:]
        if self.result_types[:count] != self.carried.types or any(
            s.shape[:1] != (self.count.data,) for s in stacks
        ):
            raise VerifyException(
                "its results must be what it carries, then stacks with an entry for each step"
            )
        self.check_body(self.body, self.carried.types, [*self.carried.types, *map(_one_step, stacks)])


@irdl_op_definition
class WhileOp(ControlOp):
    """`kernels.while %go carrying (%x) { ... }`. While it passes values, the first is the next condition."""

    name = "kernels.while"
    condition = operand_def(TensorType)
    carried = var_operand_def(TensorType)
    body = region_def("single_block")
    assembly_format = syntax(
        "%condition `carrying` ` ` `(` %carried `)` $body attr-dict (`:` type($outputs)^)?"
    )

    def verify_(self) -> None:
        self.check_condition()
        gives = [self.condition.type, *self.result_types] if self.outputs else []
        self.check_body(self.body, self.carried.types, gives)


@irdl_op_definition
class IfOp(ControlOp):
    """`kernels.if %condition { ... } else { ... }` runs one of its bodies."""

    name = "kernels.if"
    condition = operand_def(TensorType)
    then = region_def("single_block")
    otherwise = region_def("single_block")
    assembly_format = syntax("%condition $then `else` $otherwise attr-dict (`:` type($outputs)^)?")

    def verify_(self) -> None:
        self.check_condition()
        for body in self.regions:
            self.check_body(body, [], self.result_types)


@irdl_op_definition
class SlotOp(Op):
    """`kernels.slot %stack at ?t : ...`: the memory of one step of a stack."""

    name = "kernels.slot"
    stack = operand_def(TensorType)
    step = prop_def(LengthAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())
    assembly_format = syntax("%stack `at` $step attr-dict `:` type($result)")

    def verify_(self) -> None:
        check_length(self.step.data)
        if self.result.type != _one_step(type_of(self.stack)):
            raise VerifyException("its type must be the stack's without the first axis")
