"""ONNX's matrix operators."""

from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import type_of
from ngraph.frontends.onnx.node import Node, computes, translates
from ngraph.frontends.positional import Invalid, dtype_of, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.einsum import einsum
from ngraph.frontends.positional.matrices import determinant, grouped_dot
from ngraph.support.dtypes import extremes, kind_of


@translates("MatMul")
def matmul(node: Node) -> SSAValue:
    return node.build.matmul(node[0], node[1])


@computes("Gemm")
def gemm(node: Node) -> SSAValue:
    build, a, b = node.build, node[0], node[1]
    ranks = len(shape_of(a)), len(shape_of(b))
    if ranks[1] != 2 or (ranks[0] != 2 and node.opset < 29):
        raise Invalid(f"takes matrices, but its inputs have {ranks[0]} and {ranks[1]} axes")
    if node.flag("transA") and ranks[0] > 1:
        a = build.transpose(a, [*range(ranks[0] - 2), -1, -2])
    if node.flag("transB"):
        b = build.transpose(b, [1, 0])
    y = _scaled(node, build.matmul(a, b), "alpha")
    if node.optional(2) is None or node.number("beta", 1) == 0:
        return y
    return build.apply("add", y, _scaled(node, build.fit_to_broadcast(node[2], y), "beta"))


def _scaled(node: Node, x: SSAValue, attribute: str) -> SSAValue:
    scale = node.number(attribute, 1)
    low, high = extremes(dtype_of(x))
    if kind_of(dtype_of(x)) != "f" and not (scale.is_integer() and low <= scale <= high):
        raise Invalid(f"{attribute} must be a whole number that {dtype_of(x)} holds, but is {scale}")
    return x if scale == 1 else node.build.apply("mul", x, scale)


@computes("Einsum")
def einstein_sum(node: Node) -> SSAValue:
    return einsum(node.build, node.text("equation"), node.all_inputs)


@computes("Det")
def det(node: Node) -> SSAValue:
    return determinant(node.build, node[0])


@computes("GroupedMatMul")
def grouped_matmul(node: Node) -> SSAValue:
    build, named = node.build, node.build.named
    if (ranks := [len(shape_of(node[i])) for i in range(3)]) != [2, 3, 2]:
        raise Invalid(f"its inputs must have 2, 3 and 2 axes, but have {ranks}")
    x, names = build.rename(node[0], "MK"), "GNK" if node.integer("transB", 0) else "GKN"
    lengths = (
        dict(zip(names, shape_of(node[1]), strict=True)) | type_of(x).lengths | {"S": shape_of(node[2])[1]}
    )

    def operand(position: int, what: str, names: str) -> SSAValue:
        return expect_axes(build, node[position], what, [(name, lengths[name]) for name in names])

    groups = operand(2, "group_indices", "MS")
    y = grouped_dot(build, x, operand(1, "the weights", names), groups)
    if node.optional(3) is None:
        return y
    return named.apply("add", y, named.gather(operand(3, "the bias", "GN"), {"G": groups}), order="MSN")
