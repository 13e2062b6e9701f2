"""The request for a gradient, which the `differentiate` pass answers."""

from collections.abc import Iterator

from xdsl.irdl import irdl_op_definition, operand_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.scalars import common_dtype
from ngraph.dialects.tensor_axes.base import AxesOp, Requirement, TensorType, agreement, tensor_syntax
from ngraph.support.dtypes import FLOATS


@irdl_op_definition
class GradOp(AxesOp):
    """`axes.grad %y times %seed by %x`: the gradient of `sum(y * seed)` by x, with the seed held constant.

    x may be any value that is defined before it. Where y does not depend on x, the result is zero.
    """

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
        return agreement(self.input_types[:2])
