"""The shape of a dot or a convolution, as that of a matrix product."""

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import product, size_hint
from ngraph.dialects.tensor_axes.base import union

MIN_SIDE = 8
"""The fewest terms, and the fewest columns or rows, with which a product is worth a register tile."""

Product = axes.DotOp | axes.ConvOp


def summed_axes(op: Product) -> tuple[str, ...]:
    return op.over.data + op.taps if isinstance(op, axes.ConvOp) else op.over.data


def is_matrix_product(op: Product) -> bool:
    """Tell whether a product reuses its operands enough for a register tile, as a depthwise one does not."""
    left, right = op.input_types
    lengths = union(op.input_types)
    summed = summed_axes(op)
    depth = size_hint(product(lengths[name] for name in summed))
    # A convolution's positions cannot be its columns, since its windows would have to be copied out.
    sides = [(right, left)] if isinstance(op, axes.ConvOp) else [(right, left), (left, right)]
    own_volumes = [
        product(length for name, length in own.data.axes if name not in (*other.names, *summed))
        for own, other in sides
    ]
    return min(depth, max(map(size_hint, own_volumes))) >= MIN_SIDE
