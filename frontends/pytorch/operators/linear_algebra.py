"""ATen's factorizations and linear systems, on batches of matrices. They are computed in f64."""

from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import ceil, log, maximum, sign, stop_gradient, where
from ngraph.dialects.symbolic.lengths import Length, minimum
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import factorizations, matrices, shape_of
from ngraph.frontends.positional.control import Step, Values, loop
from ngraph.frontends.positional.gradients import with_gradient_of
from ngraph.frontends.positional.patterns import diagonal_numbers
from ngraph.frontends.pytorch.call import Call, traced, translates
from ngraph.frontends.pytorch.operators.indexing import diagonal
from ngraph.frontends.pytorch.operators.reductions import reduce
from ngraph.support.dtypes import BOOL, F64, I64


def _wide(op: Call, x: SSAValue) -> SSAValue:
    return op.tensor(x, F64)


def _transposed(op: Call, x: SSAValue, flag: bool = True) -> SSAValue:
    return op.build.move_axis(x, -1, -2) if flag else x


def _above_diagonal(op: Call, x: SSAValue) -> Expr:
    """Return how far above the main diagonal each element of a matrix is."""
    return op.build.expr(diagonal_numbers(op.build, *shape_of(x)[-2:]))


def _identity(op: Call, rows: Length, columns: Length) -> SSAValue:
    return (op.build.expr(diagonal_numbers(op.build, rows, columns)) == 0).cast(F64).value


def _first_failure(op: Call, fails: Expr) -> SSAValue:
    """Return LAPACK's `info`: the position from 1 of the first step that fails, or 0 if none does."""
    build = op.build
    count = shape_of(fails.value)[-1]
    numbers = build.expr(build.arange(count, I64)) + 1
    first = reduce(op, "min", where(fails, numbers, np.iinfo(I64).max), -1, False)
    return where(first > op.tensor(count, I64), 0, first).value


@translates("_linalg_check_errors")
def check_errors(op: Call, info: SSAValue, name: str, is_matrix: bool = True) -> None:
    problem = "positive definite" if "cholesky" in name else "invertible"
    op.build.evaluator.check((op.build.expr(info) == 0).value, f"{name}: the matrix is not {problem}")


# Triangular and positive definite matrices.


@translates("linalg_solve_triangular")
def solve_triangular(
    op: Call, a: SSAValue, b: SSAValue, upper: bool, left: bool, unitriangular: bool
) -> SSAValue:
    a = _wide(op, a)
    if unitriangular:
        a = where(_above_diagonal(op, a) == 0, 1, a).value
    # Solving `x @ a == b` is solving the transposed system.
    a, b = (_transposed(op, each, not left) for each in (a, _wide(op, b)))
    return _transposed(op, matrices.solve_triangular(op.build, a, b, is_lower=upper != left), not left)


@translates("triangular_solve")
def triangular_solve(
    op: Call, b: SSAValue, a: SSAValue, upper: bool, transpose: bool, unit: bool
) -> list[SSAValue]:
    x = solve_triangular(op, _transposed(op, a, transpose), b, upper != transpose, True, unit)
    return [x, op.build.expand(a, [*shape_of(x)[:-2], 1, 1])]


@translates("linalg_cholesky_ex")
def cholesky_with_info(op: Call, a: SSAValue, upper: bool, check_errors: bool) -> list[SSAValue]:
    a = _transposed(op, _wide(op, a), upper)
    # Only one triangle is read, but PyTorch's gradient is that of a symmetric matrix.
    a = with_gradient_of(op.build.expr(a), (op.build.expr(a) + _transposed(op, a)) / 2).value
    lower, pivots = matrices.cholesky_with_pivots(op.build, a)
    info = _first_failure(op, ~(op.build.expr(pivots) > 0))
    if check_errors:
        op.build.evaluator.check((op.build.expr(info) == 0).value, "the matrix is not positive definite")
    return [_transposed(op, lower, upper), info]


@translates("cholesky")
def cholesky(op: Call, a: SSAValue, upper: bool) -> SSAValue:
    return cholesky_with_info(op, a, upper, check_errors=True)[0]


@translates("cholesky_solve")
def cholesky_solve(op: Call, b: SSAValue, factor: SSAValue, upper: bool) -> SSAValue:
    build = op.build
    lower = _transposed(op, _wide(op, factor), upper)
    constant = build.apply("stop_gradient", lower)

    def solve_for(right_side: SSAValue) -> SSAValue:
        halfway = solve_triangular(op, constant, right_side, False, True, False)
        return solve_triangular(op, _transposed(op, constant), halfway, True, True, False)

    # PyTorch's gradient is that of a solution for `lower @ lower.T`, as if both triangles were read.
    x = build.apply("stop_gradient", solve_for(b))
    residual = op.expr(b, F64) - build.matmul(lower, build.matmul(_transposed(op, lower), x))
    return solve_for(with_gradient_of(op.expr(b, F64), residual).value)


@translates("cholesky_inverse")
def cholesky_inverse(op: Call, factor: SSAValue, upper: bool) -> SSAValue:
    return cholesky_solve(op, _identity(op, *shape_of(factor)[-2:]), factor, upper)


# The LU factorization. Its pivots count from 1: step k swaps the rows k and `pivots[k] - 1`.


@translates("linalg_lu_factor_ex")
def lu_factor(op: Call, a: SSAValue, pivot: bool = True, check_errors: bool = False) -> list[SSAValue]:
    packed, swaps = factorizations.lu(op.build, _wide(op, a))
    info = _first_failure(op, op.build.expr(diagonal(op, packed, 0, -2, -1)) == 0)
    if check_errors:
        op.build.evaluator.check((op.build.expr(info) == 0).value, "the matrix is not invertible")
    return [packed, op.build.apply("add", swaps, 1), info]


def _permutation(op: Call, pivots: SSAValue, rows: Length) -> SSAValue:
    """Return the matrix P of `a == P @ L @ U`."""
    order = factorizations.row_order(op.build, (op.expr(pivots, I64) - 1).value, rows)
    positions = op.build.unsqueeze(op.build.arange(rows, I64), [1])
    return (op.build.expr(op.build.unsqueeze(order, [-2])) == positions).cast(F64).value


@translates("lu_unpack")
def lu_unpack(op: Call, packed: SSAValue, pivots: SSAValue, has_factors: bool, has_pivots: bool) -> list[Any]:
    build = op.build
    rows, columns = shape_of(packed)[-2:]
    size = minimum(rows, columns)
    heights = _above_diagonal(op, packed)
    lower = build.slice(
        where(heights < 0, packed, (heights == 0).cast(build.expr(packed).dtype)).value, -1, 0, size
    )
    upper = build.slice(where(heights >= 0, packed, 0).value, -2, 0, size)
    nothing = build.full([0], 0, op.dtype)
    return [
        _permutation(op, pivots, rows) if has_pivots else nothing,
        *([lower, upper] if has_factors else [nothing] * 2),
    ]


@translates("linalg_lu")
def lu(op: Call, a: SSAValue, pivot: bool) -> list[Any]:
    packed, pivots, _ = lu_factor(op, a)
    return lu_unpack(op, packed, pivots, True, True)


def _permuted(op: Call, permutation: SSAValue, x: SSAValue) -> SSAValue:
    """Return `permutation @ x` by selecting rows, since a product would turn an infinity into NaN."""
    build = op.build
    is_chosen = build.expr(build.unsqueeze(permutation, [-1])) != 0
    return build.reduce("sum", where(is_chosen, build.unsqueeze(x, [-3]), 0).value, [-2], keep=False)


@translates("linalg_lu_solve")
def lu_solve(
    op: Call, packed: SSAValue, pivots: SSAValue, b: SSAValue, left: bool, adjoint: bool
) -> SSAValue:
    permutation = _permutation(op, pivots, shape_of(packed)[-1])
    x = _transposed(op, _wide(op, b), not left)
    if adjoint == left:  # The system's matrix is the transpose, U' L' P'.
        x = solve_triangular(op, _transposed(op, packed), x, False, True, False)
        x = _permuted(op, permutation, solve_triangular(op, _transposed(op, packed), x, True, True, True))
    else:
        x = solve_triangular(op, packed, _permuted(op, _transposed(op, permutation), x), False, True, True)
        x = solve_triangular(op, packed, x, True, True, False)
    return _transposed(op, x, not left)


@translates("_linalg_solve_ex")
def solve(op: Call, a: SSAValue, b: SSAValue, left: bool, check_errors: bool) -> list[SSAValue]:
    build = op.build
    is_vector = len(shape_of(b)) == 1 or shape_of(b) == shape_of(a)[:-1]
    packed, pivots, info = lu_factor(op, a, check_errors=check_errors)
    x = lu_solve(op, packed, pivots, build.unsqueeze(b, [-1]) if is_vector else b, left, False)
    return [build.squeeze(x, [-1]) if is_vector else x, packed, pivots, info]


@translates("linalg_inv_ex")
def inverse(op: Call, a: SSAValue, check_errors: bool) -> list[SSAValue]:
    packed, pivots, info = lu_factor(op, a, check_errors=check_errors)
    return [lu_solve(op, packed, pivots, _identity(op, *shape_of(a)[-2:]), True, False), info]


@translates("_linalg_det", "_linalg_slogdet")
def determinant(op: Call, a: SSAValue) -> list[Any]:
    build = op.build
    # PyTorch factors the transpose of a row-major matrix, and its gradient relies on that.
    packed, pivots, _ = lu_factor(op, _transposed(op, a, traced(op.node.args[0]).is_contiguous()))
    factors = build.expr(diagonal(op, packed, 0, -2, -1))
    is_swapped = build.expr(pivots) - 1 != build.arange(shape_of(a)[-1], I64)
    factors = where(is_swapped, -factors, factors)
    if op.name == "_linalg_det":
        return [reduce(op, "prod", factors, -1, False), packed, pivots]
    signs = reduce(op, "prod", sign(factors), -1, False)
    return [signs, reduce(op, "sum", log(abs(factors)), -1, False), packed, pivots]


# The QR factorization, by Householder reflections with LAPACK's signs.


@translates("geqrf")
def householder_factors(op: Call, a: SSAValue) -> tuple[SSAValue, SSAValue]:
    return factorizations.householder(op.build, _wide(op, a))


@translates("ormqr")
def apply_reflections(
    op: Call, packed: SSAValue, scales: SSAValue, b: SSAValue, left: bool, transpose: bool
) -> SSAValue:
    x = _wide(op, _transposed(op, b, not left))
    y = factorizations.reflect(op.build, _wide(op, packed), _wide(op, scales), x, transpose == left)
    return _transposed(op, y, not left)


@translates("linalg_householder_product")
def householder_product(
    op: Call, packed: SSAValue, scales: SSAValue, columns: Length | None = None
) -> SSAValue:
    *batch, rows, own_columns = shape_of(packed)
    identity = _identity(op, rows, own_columns if columns is None else columns)
    return apply_reflections(op, packed, scales, op.build.expand(identity, [*batch, 1, 1]), True, False)


@translates("linalg_qr")
def qr(op: Call, a: SSAValue, mode: str) -> list[SSAValue]:
    build = op.build
    rows, columns = shape_of(a)[-2:]
    size = rows if mode == "complete" else minimum(rows, columns)
    packed, scales = householder_factors(op, a)
    upper = build.slice(where(_above_diagonal(op, a) >= 0, packed, 0).value, -2, 0, size)
    return [build.full([0], 0, F64) if mode == "r" else householder_product(op, packed, scales, size), upper]


_TAYLOR_TERMS = 18


@translates("matrix_exp", "linalg_matrix_exp")
def matrix_exp(op: Call, a: SSAValue) -> SSAValue:
    """Halve each matrix until its Taylor series converges quickly, and square that sum as often."""
    build = op.build
    x = op.expr(a, F64)
    norms = reduce(op, "max", reduce(op, "sum", abs(x), -2, True), -1, True)
    halvings = stop_gradient(where((norms > 1) & (norms < np.inf), ceil(log(norms) / np.log(2)), 0))
    x = x * 2**-halvings
    identity = _identity(op, *shape_of(a)[-2:])
    total = build.expand(identity, shape_of(a))
    for order in range(_TAYLOR_TERMS, 0, -1):
        total = (build.expr(build.matmul(x.value, total)) / order + identity).value

    def square(number: SSAValue, carried: Values) -> Step:
        (power,) = carried
        squared = where(op.expr(number, F64) < halvings, build.matmul(power, power), power)
        return Step(build.named.scalar(True, BOOL), [squared.value], [])

    steps = maximum(reduce(op, "max", halvings, None, False), 0).cast(I64)
    return loop(build, steps.value, build.named.scalar(True, BOOL), [total], square)[0]
