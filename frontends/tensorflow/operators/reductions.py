"""TensorFlow's reductions, whole and running."""

import numpy as np
from xdsl.ir import SSAValue

from ngraph.frontends.positional import Invalid, cumulative, dtype_of
from ngraph.frontends.positional.ranking import arg_extreme
from ngraph.frontends.tensorflow.node import Node, computes, translates
from ngraph.frontends.tensorflow.operands import integer_type
from ngraph.support.dtypes import F64, I64, kind_of

_KINDS = {"Sum": "sum", "Prod": "prod", "Max": "max", "Min": "min", "Any": "max", "All": "min"}


def _reduced(node: Node, kind: str, x: SSAValue) -> SSAValue:
    return node.build.reduce(kind, x, node.listed(1), node.flag("keep_dims"))


@translates(*_KINDS)
def reduce(node: Node) -> SSAValue:
    return _reduced(node, _KINDS[node.op], node[0])


@computes("Mean")
def mean(node: Node) -> SSAValue:
    return _reduced(node, "mean", node[0]) if node.listed(1) else node[0]


@computes("EuclideanNorm")
def euclidean_norm(node: Node) -> SSAValue:
    f, cast, dtype = node.build.apply, node.build.named.cast, dtype_of(node[0])
    x = cast(node[0], dtype if kind_of(dtype) == "f" else F64)
    return cast(f("sqrt", _reduced(node, "sum", f("mul", x, x))), dtype)


@translates("ArgMax", "ArgMin")
def arg_max_or_min(node: Node) -> SSAValue:
    """TensorFlow passes over NaN."""
    build, f, x, kind = node.build, node.build.apply, node[0], node.op.removeprefix("Arg").lower()
    if kind_of(dtype_of(x)) == "f":
        x = f("where", f("equal", x, x), x, -np.inf if kind == "max" else np.inf)
    return build.named.cast(arg_extreme(build, kind, x, node.axis(1)), integer_type(node, "output_type", I64))


@computes("Cumsum", "Cumprod")
def accumulate(node: Node) -> SSAValue:
    kind, options = node.op.removeprefix("Cum"), (node.flag("exclusive"), node.flag("reverse"))
    return cumulative.accumulate(node.build, kind, node[0], node.axis(1), *options)


@computes("CumulativeLogsumexp")
def accumulate_exponentials(node: Node) -> SSAValue:
    if kind_of(dtype_of(node[0])) != "f":
        raise Invalid(f"works on floats, not on {dtype_of(node[0])}")
    options = node.flag("exclusive"), node.flag("reverse")
    return cumulative.running_log_sum_exp(node.build, node[0], node.axis(1), *options)
