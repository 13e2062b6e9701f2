"""ATen's matrix products."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import shape_of
from ngraph.frontends.positional.einsum import einsum
from ngraph.frontends.pytorch.call import Call, Scalar, translates_in_f32


@translates_in_f32("matmul", "mm.default", "bmm.default", "mv", "dot", "vdot")
def matmul(op: Call, a: SSAValue, b: SSAValue) -> SSAValue:
    return op.build.matmul(a, b)


@translates_in_f32("linear")
def linear(op: Call, x: SSAValue, weight: SSAValue, bias: SSAValue | None) -> Expr:
    transposed = op.build.transpose(weight, range(len(shape_of(weight)))[::-1])
    y = op.build.expr(op.build.matmul(x, transposed))
    return y if bias is None else y + bias


@translates_in_f32("addmm.default", "addmv", "baddbmm.default", "addbmm")
def add_product(op: Call, addend: SSAValue, a: SSAValue, b: SSAValue, beta: Scalar, alpha: Scalar) -> Expr:
    """Return `beta * addend + alpha * (a @ b)`. With a `beta` of 0, even a NaN in the addend is ignored."""
    build = op.build
    y = build.expr(einsum(build, "bik,bkj->ij", [a, b]) if op.name == "addbmm" else build.matmul(a, b))
    if alpha != 1:
        y = y * op.expr(alpha)
    if beta == 0:
        return y
    return y + (addend if beta == 1 else op.expr(addend) * op.expr(beta))


@translates_in_f32("einsum.default")
def einstein_sum(op: Call, equation: str, operands: Sequence[SSAValue], path: Any) -> SSAValue:
    return einsum(op.build, equation, [op.expr(x).value for x in operands])


@translates_in_f32("_trilinear")
def trilinear(op: Call, a: SSAValue, b: SSAValue, c: SSAValue, *settings: Any) -> SSAValue:
    """Multiply three tensors, each of which lacks the axes that its setting lists, and sum over some axes."""
    *lacking, summed, _ = settings
    letters = "abcdefghijklmnopqrstuvwxyz"[: len(shape_of(a)) + len(lacking[0])]
    *terms, result = (
        "".join(x for axis, x in enumerate(letters) if axis not in each) for each in (*lacking, summed)
    )
    # The first two go first, as in eager mode. The order decides whether infinities cancel to NaN.
    kept = "".join(x for x in letters if x in terms[0] + terms[1] and x in terms[2] + result)
    pair = einsum(op.build, f"{terms[0]},{terms[1]}->{kept}", [a, b])
    return einsum(op.build, f"{kept},{terms[2]}->{result}", [pair, c])
