"""Counting arithmetic operations, both as the graph defines an op and as a kernel executes it."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from ngraph.dialects import kernels, scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import Length, minimum, product
from ngraph.dialects.tensor_axes.base import type_of, union, without
from ngraph.support.dtypes import NAMES, Array

_FREE_FUNCTIONS = ("cast", "bitcast", "stop_gradient")
"""The elementwise functions that do not count as operations."""


class Arithmetic(NamedTuple):
    """A count of the applications of one scalar function, in one element type."""

    function: str
    """A key of `scalars.FUNCTIONS`."""
    type: str
    times: Length


def graph_arithmetic(op: Operation) -> Iterator[Arithmetic]:
    """Yield the arithmetic of a primitive axes-level op, by its definition. A multiply-add counts as two."""
    if not isinstance(op, axes.AxesOp) or not op.operands:
        return
    type = NAMES[op.input_types[0].dtype]
    match op:
        case axes.ElementwiseOp() if op.function not in _FREE_FUNCTIONS:
            # The last operand gives the type, since the first of a `where` is its condition.
            yield Arithmetic(op.function, NAMES[op.input_types[-1].dtype], op.type.size)
        case axes.DotOp():
            yield from _multiply_adds(type, product(union(op.input_types).values()))
        case axes.AttentionOp():
            for function in ("max", "sub", "exp", "add", "div"):
                yield Arithmetic(function, type, op.input_types[0].size)
            yield from _multiply_adds(type, product(union(op.input_types).values()))
        case axes.ConvOp():
            yield from _multiply_adds(type, _convolution_products(op))
        case axes.ReduceOp():
            yield Arithmetic(scalars.REDUCTIONS[op.kind.data].function, type, op.input_types[0].size)
        case axes.PoolOp():
            yield Arithmetic(scalars.REDUCTIONS[op.kind.data].function, type, op.windowed_type().size)
        case axes.CumsumOp():
            yield Arithmetic("add", type, op.type.size)
        case axes.ScatteringOp() if op.reduction:
            yield Arithmetic(op.reduction.function, type, op.input_types[1].size)


def _multiply_adds(type: str, times: Length) -> list[Arithmetic]:
    return [Arithmetic("mul", type, times), Arithmetic("add", type, times)]


def _convolution_products(op: axes.ConvOp) -> Length:
    """Return the number of a convolution's products, leaving out those that only its encoding adds.

    Transposed convolutions and gradients are encoded as plain convolutions, with padding before them and
    cropping after. So only the positions that survive the cropping count, and no more of them than the input
    has elements before its padding.
    """
    position_lengths = without(op.windowed_type().lengths, op.taps)
    sliding_axes = {window.along for window in op.windows.data}
    user = op.result.get_user_of_unique_use()
    while isinstance(user, axes.SliceOp) and user.along.data in sliding_axes:
        position_lengths[user.along.data] = user.count
        user = user.result.get_user_of_unique_use()

    positions = minimum(product(position_lengths.values()), type_of(op.x).size)
    producer = op.x.owner
    while isinstance(producer, axes.ViewOp) and not _repeats_elements(producer):
        positions = minimum(positions, producer.source.size)
        producer = producer.operands[0].owner

    # Each position meets every tap and every output channel, which are the axes that only the filter has.
    filter_only = without(type_of(op.filter).lengths, type_of(op.x).names)
    return positions * product(filter_only.values())


def _repeats_elements(view: axes.ViewOp) -> bool:
    return isinstance(view, axes.BroadcastOp) and view.type.size != view.source.size


def kernel_arithmetic(op: kernels.BodyOp) -> Iterator[Arithmetic]:
    """Yield the arithmetic that an op in a kernel executes in one launch, as if every guard held."""
    match op:
        case kernels.ApplyOp() if op.function.data not in _FREE_FUNCTIONS:
            yield Arithmetic(op.function.data, _executed_type(op), op.trip_count())
        case kernels.StageOp():
            for kind, total in zip(op.kinds.data, op.totals, strict=True):
                function = scalars.REDUCTIONS[kind].function
                yield Arithmetic(function, NAMES[kernels.dtype_of(total)], op.trip_count() * op.volume)
        case kernels.SoftmaxOp():
            for function in ("max", "sub", "exp", "add"):
                yield Arithmetic(function, "f32", op.trip_count() * op.volume)
        case kernels.MixOp():
            for function, count in _winograd_operations(op.matrices).items():
                yield Arithmetic(function, "f32", op.trip_count() * count)


def _executed_type(op: kernels.ApplyOp) -> str:
    """Return the type in which a scalar op is executed. Tensor cores may narrow those inside a reduction."""
    # A kernel's `mma` names the type in which tensor cores multiply, and is None if it uses none.
    tensor_core_type = op.kernel.mma
    is_in_reduction = op.parent_op() is not op.kernel
    if tensor_core_type and is_in_reduction and tensor_core_type.data != "tf32":  # tf32 is priced as f32.
        return tensor_core_type.data
    return NAMES[kernels.dtype_of(op.inputs[-1])]


def _winograd_operations(matrices: list[Array]) -> Counter[str]:
    """Count the operations of a Winograd transform, which multiplies a tile by one matrix along each axis.

    A factor of 0 costs nothing, and a factor of 1 or -1 costs only its addition.
    """
    counts: Counter[str] = Counter()
    shape = [matrix.shape[1] for matrix in matrices]
    for axis, matrix in enumerate(matrices):
        vectors = int(np.prod(shape)) // shape[axis]
        # Each row of the matrix takes one addition fewer than it has terms.
        counts["add"] += vectors * int(np.count_nonzero(matrix) - len(matrix))
        counts["mul"] += vectors * int(np.count_nonzero(~np.isin(matrix, (-1, 0, 1))))
        shape[axis] = len(matrix)
    return counts
