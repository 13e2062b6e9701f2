"""Loops and branches around kernels, in an entry function.

Before bufferization, in `outline-kernels`, these ops carry tensors as values. After it they carry nothing:
each tensor is memory that was allocated outside, and the kernels inside write it.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Region
from xdsl.irdl import (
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
from ngraph.support.third_party.xdsl_ops import op_definition


@op_definition
class NextOp(Op):
    """The terminator of the body of a loop or a branch, with the tensors that the body gives.

    Example: `kernels.next %h, %y`
    """

    name = "kernels.next"
    values = var_operand_def(TensorType)
    traits = traits_def(IsTerminator())
    assembly_format = syntax("%values attr-dict")


def _step_type(stack: TensorType) -> TensorType:
    """Return the type of one step's entry in a stack, whose first axis counts the steps."""
    return TensorType.of(dict(stack.data.axes[1:]), stack.dtype)


class ControlOp(Op):
    """The base of a loop or a branch around kernels."""

    outputs = var_result_def(TensorType)

    def check_body(self, body: Region, arguments: Sequence[Attribute], results: Sequence[Attribute]) -> None:
        """Verify the types of a body's arguments, and of the operands of its terminator."""
        last = body.block.last_op
        has_arguments = body.block.arg_types == tuple(arguments)
        has_results = isinstance(last, NextOp) and last.operand_types == tuple(results)
        if not (has_arguments and has_results):
            raise VerifyException(
                "its body must take what it carries, and end with kernels.next of its results"
            )

    def check_condition(self) -> None:
        if self.operands[0].type != TensorType.of({}, BOOL):
            raise VerifyException("its condition must be one bool")


@op_definition
class RepeatOp(ControlOp):
    """A counted loop around kernels, whose counter is a symbol that the body can index with.

    Example: `kernels.repeat ?t in 10 carrying (%h) { ... }`

    The body takes the carried tensors. It ends with their next values, and then with one entry for each
    stack. The results are the last carried values, and then the stacks. With `reverse`, the counter runs
    downwards.
    """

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
        """The name of the counter, such as `?t`. Reading it verifies `counter`."""
        name = as_variable(self.counter.data)
        if name is None or not is_symbol(name):
            raise VerifyException(f"its counter must be a symbol, such as ?t, not {self.counter.data}")
        return name

    def verify_(self) -> None:
        _ = self.symbol  # Reading this property verifies it.
        check_length(self.count.data)
        carried = self.carried.types
        stacks = [type_of(result) for result in self.outputs[len(carried) :]]
        starts_with_carried = self.result_types[: len(carried)] == carried
        stacks_every_step = all(stack.shape[:1] == (self.count.data,) for stack in stacks)
        if not (starts_with_carried and stacks_every_step):
            raise VerifyException(
                "its results must be what it carries, then stacks with an entry for each step"
            )
        entries = [_step_type(stack) for stack in stacks]
        self.check_body(self.body, carried, [*carried, *entries])


@op_definition
class WhileOp(ControlOp):
    """A loop around kernels that runs for as long as a bool tensor is true.

    Example: `kernels.while %go carrying (%x) { ... }`

    Before bufferization, the body ends with the next condition and then the next carried values. After it,
    the body writes both in place.
    """

    name = "kernels.while"
    condition = operand_def(TensorType)
    carried = var_operand_def(TensorType)
    body = region_def("single_block")
    assembly_format = syntax(
        "%condition `carrying` ` ` `(` %carried `)` $body attr-dict (`:` type($outputs)^)?"
    )

    def verify_(self) -> None:
        self.check_condition()
        # A loop without results has been bufferized, and writes its next condition in place.
        next_types = [self.condition.type, *self.result_types] if self.outputs else []
        self.check_body(self.body, self.carried.types, next_types)


@op_definition
class IfOp(ControlOp):
    """A branch around kernels, which runs one of its two bodies.

    Example: `kernels.if %condition { ... } else { ... }`
    """

    name = "kernels.if"
    condition = operand_def(TensorType)
    then = region_def("single_block")
    otherwise = region_def("single_block")
    assembly_format = syntax("%condition $then `else` $otherwise attr-dict (`:` type($outputs)^)?")

    def verify_(self) -> None:
        self.check_condition()
        for body in self.regions:
            self.check_body(body, [], self.result_types)


@op_definition
class SlotOp(Op):
    """A view of one step's entry in a stack, through which a loop's body writes that entry in place.

    Example: `kernels.slot %stack at ?t : !kernels.tensor<H:100, f32>`
    """

    name = "kernels.slot"
    stack = operand_def(TensorType)
    step = prop_def(LengthAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())
    assembly_format = syntax("%stack `at` $step attr-dict `:` type($result)")

    def verify_(self) -> None:
        check_length(self.step.data)
        if self.result.type != _step_type(type_of(self.stack)):
            raise VerifyException("its type must be the stack's without the first axis")
