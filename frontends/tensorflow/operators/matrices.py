"""TensorFlow's products of matrices, and its linear algebra."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.frontends.positional import dtype_of, format_shape, matrices, patterns, shape_of
from ngraph.frontends.positional.einsum import einsum
from ngraph.frontends.tensorflow.node import Node, computes, translates
from ngraph.frontends.tensorflow.operands import alike, of_rank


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


@computes("Einsum")
def einstein_sum(node: Node) -> SSAValue:
    return einsum(node.build, node.text("equation"), node.tensors)


@computes("Cross")
def cross(node: Node) -> SSAValue:
    build, f, (a, b) = node.build, node.build.apply, alike(node.build, [of_rank(node, 0, 1), node[1]])
    build.evaluator.require_equal(
        shape_of(a)[-1], 3, f"the last length must be 3, but the shape is {format_shape(shape_of(a))}"
    )
    (a0, a1, a2), (b0, b1, b2) = (build.split(x, -1, [1, 1, 1]) for x in (a, b))
    pairs = (a1, b2, a2, b1), (a2, b0, a0, b2), (a0, b1, a1, b0)
    return build.concat([f("sub", f("mul", p, q), f("mul", r, s)) for p, q, r, s in pairs], -1)


@computes("MatrixDeterminant", "BatchMatrixDeterminant")
def determinant(node: Node) -> SSAValue:
    return matrices.determinant(node.build, node[0])


@computes("LogMatrixDeterminant", outputs="sign log_abs_determinant")
def log_determinant(node: Node) -> Sequence[SSAValue]:
    return matrices.log_determinant(node.build, node[0])


@computes("MatrixInverse", "BatchMatrixInverse")
def inverse(node: Node) -> SSAValue:
    build, x = node.build, _matrices(node, 0, "adjoint")
    identity = build.apply("equal", patterns.diagonal_numbers(build, *shape_of(x)[-2:]), 0)
    return matrices.solve(build, x, build.named.cast(identity, dtype_of(x)))


@computes("MatrixSolve", "BatchMatrixSolve")
def solve(node: Node) -> SSAValue:
    return matrices.solve(node.build, _matrices(node, 0, "adjoint"), node[1])


@computes("MatrixTriangularSolve", "BatchMatrixTriangularSolve")
def solve_triangular(node: Node) -> SSAValue:
    is_lower = node.flag("lower", True) != node.flag("adjoint")
    return matrices.solve_triangular(node.build, _matrices(node, 0, "adjoint"), node[1], is_lower)


@computes("Cholesky", "BatchCholesky")
def cholesky(node: Node) -> SSAValue:
    return matrices.cholesky(node.build, node[0])
