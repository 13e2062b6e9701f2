"""The ops that ask for a gradient, and that steer how the `differentiate` pass expands it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from xdsl.ir import SSAValue
from xdsl.irdl import AttrSizedOperandSegments, operand_def, region_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.scalars import common_dtype
from ngraph.dialects.tensor_axes.base import (
    AxesOp,
    Named,
    Requirement,
    TensorType,
    matching_lengths,
    tensor_syntax,
    type_of,
)
from ngraph.dialects.tensor_axes.control import ControlOp, check_same_types, yielded
from ngraph.dialects.text.syntax import syntax
from ngraph.support.dtypes import FLOATS
from ngraph.support.third_party.xdsl_ops import op_definition

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


@op_definition
class GradOp(AxesOp):
    """A VJP: the gradient of `sum(y * seed)` with respect to x, with the seed held constant.

    Example: `axes.grad %y times %seed by %x`

    x may be any value that is defined before this op. Where y does not depend on x, the result is zero.
    """

    # This op has no `meaning` and no `pull_back`, since it is expanded into other ops instead of being run.
    name = "axes.grad"
    dependent = operand_def(TensorType)
    seed = operand_def(TensorType)
    independent = operand_def(TensorType)
    assembly_format = tensor_syntax("%dependent `times` %seed `by` %independent")

    def infer(self) -> TensorType:
        dependent, seed, independent = self.input_types
        common_dtype([dependent.dtype, seed.dtype], FLOATS)
        common_dtype([independent.dtype], FLOATS)
        if not set(seed.names) <= set(dependent.names):
            raise VerifyException(f"the seed {seed.brief()} has an axis that {dependent.brief()} lacks")
        return independent

    def requirements(self) -> Iterator[Requirement]:
        dependent, seed, _ = self.input_types
        return matching_lengths([dependent, seed])


@op_definition
class CheckpointOp(AxesOp):
    """A tensor unchanged, whose gradient computes again, and does not keep, all that lies after the inputs.

    Example: `axes.checkpoint %y from %a, %b`
    """

    name = "axes.checkpoint"
    x = operand_def(TensorType)
    inputs = var_operand_def(TensorType)
    assembly_format = tensor_syntax("%x `from` %inputs")

    def infer(self) -> TensorType:
        return type_of(self.x)

    def requirements(self) -> Iterator[Requirement]:
        return iter(())

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return inputs[0]

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return None if position else cotangent


@op_definition
class BarrierOp(AxesOp):
    """A tensor unchanged, but not known to be so. What is computed from it is never merged with an original.

    Example: `axes.barrier %x`
    """

    name = "axes.barrier"
    x = operand_def(TensorType)
    assembly_format = tensor_syntax("%x")
    ONLY_MOVES: ClassVar[bool] = True

    def infer(self) -> TensorType:
        return type_of(self.x)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        return inputs[0]

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return cotangent


@op_definition
class CustomGradientOp(ControlOp):
    """Some tensors unchanged, whose VJP is the body, and not that of the ops which gave them.

    Example: `axes.custom_gradient (%y) by (%x) { ^bb0(%dy: ...): ... axes.yield %dx }`

    The body takes a cotangent for each of the tensors, and yields a gradient for each input.
    """

    name = "axes.custom_gradient"
    values = var_operand_def(TensorType)
    inputs = var_operand_def(TensorType)
    body = region_def("single_block")
    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    assembly_format = syntax("`(` %values `)` `by` ` ` `(` %inputs `)` $body attr-dict `:` type($outputs)")

    def check_types(self) -> None:
        check_same_types("the results", self.result_types, self.values.types)
        check_same_types("the body's arguments", self.body.block.arg_types, self.values.types)
        check_same_types("the gradients", [x.type for x in yielded(self.body)], self.inputs.types)
