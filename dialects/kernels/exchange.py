"""The two halves of a collective at the layout level: posting tensors to other ranks, and collecting theirs.

Kernels may run between the two, which overlaps computation with communication. The tensors are row-major.
The channel is a number that pairs a post with its collect.
"""

from xdsl.irdl import prop_def, var_operand_def, var_result_def

from ngraph.dialects.attributes import RouteAttr
from ngraph.dialects.kernels.types import TensorType
from ngraph.dialects.tensors import CommunicationOp
from ngraph.dialects.text.syntax import syntax
from ngraph.support.third_party.xdsl_ops import op_definition


@op_definition
class PostOp(CommunicationOp):
    """The start of a collective, which hands tensors to other ranks.

    Example: `kernels.post all_reduce [0, 1] channel 3 (%a, %b)`

    The tensors' memory may be reused as soon as this op has run.
    """

    name = "kernels.post"
    route = prop_def(RouteAttr)
    tensors = var_operand_def(TensorType)
    assembly_format = syntax("$route ` ` `(` %tensors `)` attr-dict")


@op_definition
class CollectOp(CommunicationOp):
    """The end of a collective, which waits for the tensors that come from other ranks.

    Example: `kernels.collect all_reduce [0, 1] channel 3 () : !kernels.tensor<N:8, f32>`

    After bufferization it has no results, and writes to its operands instead.
    """

    name = "kernels.collect"
    route = prop_def(RouteAttr)
    tensors = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    assembly_format = syntax("$route ` ` `(` %tensors `)` attr-dict (`:` type($outputs)^)?")
