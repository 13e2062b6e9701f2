"""ONNX's operators that read and write at given positions."""

from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import NamesAttr
from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.positional import (
    Invalid,
    fixed,
    names_of,
    position,
    shape_of,
)
from ngraph.support.dtypes import I64


@translates("Gather")
def gather(node: Node) -> SSAValue:
    return node.build.gather(node[0], [node[1]], position(node.integer("axis", 0), len(names_of(node[0]))))


@translates("GatherElements")
def gather_elements(node: Node) -> SSAValue:
    table, named = node[0], node.build.named
    names = names_of(table)
    if len(names_of(node[1])) != len(names):
        raise Invalid("the data and the indices must have the same number of axes")
    indices, (along,) = node.build.call(node[1], names), node.build.axes_at(table, [node.integer("axis", 0)])
    for name, length in axes.type_of(indices).data.axes:
        table = table if name == along else named.slice(table, name, 0, length)
    return named.make(axes.GatherOp, [table, indices], names, along=NamesAttr((along,)))


@translates("GatherND")
def gather_nd(node: Node) -> SSAValue:
    table, indices, batch, named = node[0], node[1], node.integer("batch_dims", 0), node.build.named
    if (
        not 0 <= batch < len(names_of(indices))
        or not 0 < fixed(shape_of(indices)[-1]) <= len(names_of(table)) - batch
    ):
        raise Invalid(
            f"indices of shape {list(shape_of(indices))} do not fit data of shape {list(shape_of(table))}"
        )
    last, count = axes.type_of(indices).data.axes[-1]
    columns = [named.split(named.slice(indices, last, i, 1), last, {}) for i in range(fixed(count))]
    return node.build.gather(table, columns, batch, batch)


@translates("Trilu")
def trilu(node: Node) -> SSAValue:
    build, x = node.build, node[0]
    if len(shape_of(x)) < 2:
        raise Invalid("needs at least two axes")
    rows, columns = (build.arange(length, I64) for length in shape_of(x)[-2:])
    diagonal = build.apply("sub", columns, build.unsqueeze(rows, [1]))
    offset = 0 if node.optional(1) is None else node.scalar(1)
    kept = build.apply("greater_equal" if node.flag("upper", True) else "less_equal", diagonal, offset)
    return build.apply("where", kept, x, 0)
