"""ONNX's matrix products, Einsum and the determinant."""

from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import Expr, type_of
from ngraph.frontends.onnx.node import Node, translates, translates_in_f32
from ngraph.frontends.positional import Invalid, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.einsum import einsum
from ngraph.frontends.positional.matrices import determinant, grouped_dot
from ngraph.support.dtypes import extremes, kind_of


@translates("MatMul")
def matmul(node: Node) -> SSAValue:
    return node.build.matmul(node[0], node[1])


@translates_in_f32("Gemm")
def gemm(node: Node) -> Expr:
    """Return `alpha * A @ B + beta * C`. From opset 29, A may have any rank."""
    build = node.build
    a = node[0]
    b = node[1]
    a_rank = len(shape_of(a))
    b_rank = len(shape_of(b))
    if b_rank != 2 or (a_rank != 2 and node.opset < 29):
        raise Invalid(f"takes matrices, but its inputs have {a_rank} and {b_rank} axes")
    if node.flag("transA") and a_rank > 1:
        a = build.transpose(a, [*range(a_rank - 2), -1, -2])
    if node.flag("transB"):
        b = build.transpose(b, [1, 0])
    y = _scale_by_attribute(node, build.expr(build.matmul(a, b)), "alpha")
    # With a beta of 0, C is not read at all, so a NaN or an infinity in it does not reach the result.
    if node.optional(2) is None or node.number("beta", 1) == 0:
        return y
    c = build.expr(build.fit_to_broadcast(node[2], y.value))
    return y + _scale_by_attribute(node, c, "beta")


def _scale_by_attribute(node: Node, x: Expr, attribute: str) -> Expr:
    """Multiply x by a float attribute. If x holds integers, the attribute must be a value of their type."""
    scale = node.number(attribute, 1)
    low, high = extremes(x.dtype)
    if kind_of(x.dtype) != "f" and not (scale.is_integer() and low <= scale <= high):
        raise Invalid(f"{attribute} must be a whole number that {x.dtype} holds, but is {scale}")
    return x if scale == 1 else x * scale


@translates_in_f32("Einsum")
def einstein_sum(node: Node) -> SSAValue:
    return einsum(node.build, node.text("equation"), node.all_inputs)


@translates_in_f32("Det")
def det(node: Node) -> SSAValue:
    return determinant(node.build, node[0])


@translates_in_f32("GroupedMatMul")
def grouped_matmul(node: Node) -> SSAValue:
    """Multiply each row of the input by the matrices that it selects, as a mixture of experts does.

    The axes are M for the rows, S for a row's selections, G for the groups, K for the summed axis, and N for
    the result's columns.
    """
    build = node.build
    ranks = [len(shape_of(node[position])) for position in range(3)]
    if ranks != [2, 3, 2]:
        raise Invalid(f"its inputs must have 2, 3 and 2 axes, but have {ranks}")
    x = build.rename(node[0], "MK")
    weight_layout = "GNK" if node.integer("transB", 0) else "GKN"
    weight_lengths = dict(zip(weight_layout, shape_of(node[1]), strict=True))
    lengths = weight_lengths | type_of(x).lengths | {"S": shape_of(node[2])[1]}

    def checked_input(position: int, what: str, layout: str) -> SSAValue:
        return expect_axes(build, node[position], what, [(name, lengths[name]) for name in layout])

    groups = checked_input(2, "group_indices", "MS")
    weights = checked_input(1, "the weights", weight_layout)
    y = grouped_dot(build, x, weights, groups)
    if node.optional(3) is None:
        return y
    bias = build.named.gather(checked_input(3, "the bias", "GN"), {"G": groups})
    return build.named.apply("add", y, bias, order="MSN")
