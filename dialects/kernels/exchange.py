"""Handing tensors to other ranks, and taking theirs. Both are row-major, and kernels may run in between."""

from xdsl.irdl import irdl_op_definition, prop_def, var_operand_def, var_result_def

from ngraph.dialects.attributes import RouteAttr
from ngraph.dialects.kernels.types import TensorType
from ngraph.dialects.tensors import Communicating
from ngraph.dialects.text.syntax import syntax


@irdl_op_definition
class PostOp(Communicating):
    """`kernels.post all_reduce [0, 1] channel 3 (%a, %b)`. Their memory is free again afterwards."""

    name = "kernels.post"
    route = prop_def(RouteAttr)
    tensors = var_operand_def(TensorType)
    assembly_format = syntax("$route ` ` `(` %tensors `)` attr-dict")


@irdl_op_definition
class CollectOp(Communicating):
    """`kernels.collect all_reduce [0, 1] channel 3 () : ...` waits for its results.

    Once kernels are outlined it has none, and writes to its operands instead.
    """

    name = "kernels.collect"
    route = prop_def(RouteAttr)
    tensors = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    assembly_format = syntax("$route ` ` `(` %tensors `)` attr-dict (`:` type($outputs)^)?")
