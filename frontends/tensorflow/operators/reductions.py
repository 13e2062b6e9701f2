"""TensorFlow's reductions and cumulative ops. The second input of each gives the axis or the axes."""

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import sqrt, where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import Invalid, cumulative, dtype_of
from ngraph.frontends.positional.ranking import arg_extreme
from ngraph.frontends.tensorflow.node import Node, translates, translates_in_f32
from ngraph.frontends.tensorflow.operands import integer_type
from ngraph.support.dtypes import F64, I64, kind_of

# Of booleans, the maximum is their logical or, and the minimum their logical and.
_REDUCTION_KINDS = {"Sum": "sum", "Prod": "prod", "Max": "max", "Min": "min", "Any": "max", "All": "min"}


def _reduce(node: Node, kind: str, x: SSAValue) -> SSAValue:
    """Reduce x over the node's axes."""
    return node.build.reduce(kind, x, node.static_integers(1), node.flag("keep_dims"))


@translates(*_REDUCTION_KINDS)
def reduce(node: Node) -> SSAValue:
    return _reduce(node, _REDUCTION_KINDS[node.op], node[0])


@translates_in_f32("Mean")
def mean(node: Node) -> SSAValue:
    """Average over the node's axes. As in any of these reductions, an empty list of axes reduces nothing."""
    # The builder emits nothing for the other reductions over no axes. For a mean it would still emit a
    # division by 1, and for integers casts to 64 bits and back.
    has_axes = bool(node.static_integers(1))
    return _reduce(node, "mean", node[0]) if has_axes else node[0]


@translates_in_f32("EuclideanNorm")
def euclidean_norm(node: Node) -> Expr:
    """Return the root of the sum of squares. For integers it is computed in f64, and then truncated."""
    x = node.expr(0)
    dtype = x.dtype
    if kind_of(dtype) != "f":
        x = x.cast(F64)
    total = node.build.expr(_reduce(node, "sum", (x * x).value))
    return sqrt(total).cast(dtype)


@translates("ArgMax", "ArgMin")
def arg_max_or_min(node: Node) -> SSAValue:
    """Return the index of the first maximum or minimum. Unlike NumPy, TensorFlow skips NaN."""
    x = node.expr(0)
    kind = node.op.removeprefix("Arg").lower()
    if kind_of(x.dtype) == "f":
        identity = -np.inf if kind == "max" else np.inf
        # Only NaN differs from itself.
        x = where(x == x, x, identity)
    index = arg_extreme(node.build, kind, x.value, node.axis(1))
    return node.build.named.cast(index, integer_type(node, "output_type", I64))


@translates_in_f32("Cumsum", "Cumprod")
def accumulate(node: Node) -> SSAValue:
    kind = node.op.removeprefix("Cum")
    exclusive = node.flag("exclusive")
    reverse = node.flag("reverse")
    return cumulative.accumulate(node.build, kind, node[0], node.axis(1), exclusive, reverse)


@translates_in_f32("CumulativeLogsumexp")
def cumulative_log_sum_exp(node: Node) -> SSAValue:
    x = node[0]
    if kind_of(dtype_of(x)) != "f":
        raise Invalid(f"works on floats, not on {dtype_of(x)}")
    exclusive = node.flag("exclusive")
    reverse = node.flag("reverse")
    return cumulative.running_log_sum_exp(node.build, x, node.axis(1), exclusive, reverse)
