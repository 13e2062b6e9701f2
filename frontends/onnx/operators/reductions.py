"""ONNX's reductions."""

from xdsl.ir import SSAValue

from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.positional import dtype_of, shape_of
from ngraph.support.dtypes import F64, I64, kind_of


@translates("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceL2")
def reduce(node: Node) -> SSAValue:
    build, x, kind = node.build, node[0], node.proto.op_type.removeprefix("Reduce").lower()
    every = [] if node.flag("noop_with_empty_axes") else range(len(shape_of(x)))
    positions, keep = node.listed(1, "axes", []) or every, node.flag("keepdims", True)
    dtype = dtype_of(x)
    # The sum inside a norm or a mean of integers may overflow where the result does not.
    if kind == "l2":
        x = x if kind_of(dtype) == "f" else build.named.cast(x, F64)
        y = build.apply("sqrt", build.reduce("sum", build.apply("mul", x, x), positions, keep))
    else:
        is_narrow = kind == "mean" and kind_of(dtype) != "f" and dtype.itemsize < 8
        y = build.reduce(kind, build.named.cast(x, I64) if is_narrow else x, positions, keep)
    return build.named.cast(y, dtype)
