"""The op that asks for a gradient, which the `differentiate` pass expands by reverse-mode autodiff."""

from collections.abc import Iterator

from xdsl.irdl import irdl_op_definition, operand_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.scalars import common_dtype
from ngraph.dialects.tensor_axes.base import AxesOp, Requirement, TensorType, matching_lengths, tensor_syntax
from ngraph.support.dtypes import FLOATS


@irdl_op_definition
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
