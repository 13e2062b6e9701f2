"""TensorFlow's products of matrices, and its linear algebra."""

from xdsl.ir import SSAValue

from ngraph.frontends.positional import dtype_of
from ngraph.frontends.positional.einsum import einsum
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.operands import of_rank


def _matrices(node: Node, position: int, transposed: str, most: int | None = None) -> SSAValue:
    x = of_rank(node, position, 2, most)
    return node.build.move_axis(x, -1, -2) if node.flag(transposed) else x


@translates("MatMul")
def matmul(node: Node) -> SSAValue:
    return node.build.matmul(_matrices(node, 0, "transpose_a", 2), _matrices(node, 1, "transpose_b", 2))


@translates("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(node: Node) -> SSAValue:
    a, b = _matrices(node, 0, "adj_x"), _matrices(node, 1, "adj_y")
    return node.build.matmul(*(node.build.named.cast(x, node.dtype("Tout", dtype_of(x))) for x in (a, b)))


@translates("Einsum")
def einstein_sum(node: Node) -> SSAValue:
    return einsum(node.build, node.text("equation"), node.tensors)
