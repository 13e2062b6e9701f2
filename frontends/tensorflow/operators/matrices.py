"""TensorFlow's matrix products and linear algebra. A tensor's last two axes are a matrix's."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.frontends.positional import dtype_of, format_shape, matrices, patterns, shape_of
from ngraph.frontends.positional.einsum import einsum
from ngraph.frontends.tensorflow.node import Node, translates, translates_in_f32
from ngraph.frontends.tensorflow.operands import expect_same_shape, input_of_rank


def _matrix_input(node: Node, position: int, transpose_flag: str, max_rank: int | None = None) -> SSAValue:
    """Return an input that holds matrices, transposed if the attribute named `transpose_flag` is set."""
    x = input_of_rank(node, position, 2, max_rank)
    return node.build.move_axis(x, -1, -2) if node.flag(transpose_flag) else x


@translates("MatMul")
def matmul(node: Node) -> SSAValue:
    a = _matrix_input(node, 0, "transpose_a", max_rank=2)
    b = _matrix_input(node, 1, "transpose_b", max_rank=2)
    return node.build.matmul(a, b)


@translates("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(node: Node) -> SSAValue:
    """Multiply batches of matrices, in the type `Tout` if the op has that attribute."""
    a = _matrix_input(node, 0, "adj_x")
    b = _matrix_input(node, 1, "adj_y")
    a = node.build.named.cast(a, node.dtype("Tout", dtype_of(a)))
    b = node.build.named.cast(b, node.dtype("Tout", dtype_of(b)))
    return node.build.matmul(a, b)


@translates_in_f32("Einsum")
def einstein_sum(node: Node) -> SSAValue:
    return einsum(node.build, node.text("equation"), node.tensors)


@translates_in_f32("Cross")
def cross(node: Node) -> SSAValue:
    """Return the cross products of the vectors along the last axis."""
    build = node.build
    a, b = expect_same_shape(build, [input_of_rank(node, 0, 1), node[1]])
    shape = shape_of(a)
    message = f"the last length must be 3, but the shape is {format_shape(shape)}"
    build.evaluator.require_equal(shape[-1], 3, message)
    a0, a1, a2 = map(build.expr, build.split(a, -1, [1, 1, 1]))
    b0, b1, b2 = map(build.expr, build.split(b, -1, [1, 1, 1]))
    components = [a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0]
    return build.concat([component.value for component in components], -1)


@translates_in_f32("MatrixDeterminant", "BatchMatrixDeterminant")
def determinant(node: Node) -> SSAValue:
    return matrices.determinant(node.build, node[0])


@translates_in_f32("LogMatrixDeterminant", outputs="sign log_abs_determinant")
def log_determinant(node: Node) -> Sequence[SSAValue]:
    return matrices.log_determinant(node.build, node[0])


@translates_in_f32("MatrixInverse", "BatchMatrixInverse")
def inverse(node: Node) -> SSAValue:
    build = node.build
    x = _matrix_input(node, 0, "adjoint")
    is_on_diagonal = build.expr(patterns.diagonal_numbers(build, *shape_of(x)[-2:])) == 0
    identity = is_on_diagonal.cast(dtype_of(x))
    return matrices.solve(build, x, identity.value)


@translates_in_f32("MatrixSolve", "BatchMatrixSolve")
def solve(node: Node) -> SSAValue:
    return matrices.solve(node.build, _matrix_input(node, 0, "adjoint"), node[1])


@translates_in_f32("MatrixTriangularSolve", "BatchMatrixTriangularSolve")
def solve_triangular(node: Node) -> SSAValue:
    # Transposing turns a lower triangle into an upper one, and the reverse.
    is_lower = node.flag("lower", True) != node.flag("adjoint")
    return matrices.solve_triangular(node.build, _matrix_input(node, 0, "adjoint"), node[1], is_lower)


@translates_in_f32("Cholesky", "BatchCholesky")
def cholesky(node: Node) -> SSAValue:
    return matrices.cholesky(node.build, node[0])
