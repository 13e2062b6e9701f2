"""Counting arithmetic: as the graph defines an op, and as a kernel carries it out."""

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

_FREE = ("cast", "bitcast", "stop_gradient")


class Arithmetic(NamedTuple):
    function: str
    """One of `scalars.FUNCTIONS`."""
    type: str
    times: Length


def defined(op: Operation) -> Iterator[Arithmetic]:
    """Of a primitive. Each function of one element is one operation, and so a multiply-add is two."""
    if not isinstance(op, axes.AxesOp) or not op.operands:
        return
    type, size = NAMES[op.input_types[0].dtype], op.type.size
    match op:
        case axes.ElementwiseOp() if op.function not in _FREE:
            yield Arithmetic(op.function, NAMES[op.input_types[-1].dtype], size)
        case axes.DotOp():
            yield from (Arithmetic(f, type, product(union(op.input_types).values())) for f in ("mul", "add"))
        case axes.ConvOp():
            yield from (Arithmetic(f, type, _products(op)) for f in ("mul", "add"))
        case axes.ReduceOp():
            yield Arithmetic(scalars.REDUCTIONS[op.kind.data].function, type, op.input_types[0].size)
        case axes.PoolOp():
            yield Arithmetic(scalars.REDUCTIONS[op.kind.data].function, type, op.windowed_type().size)
        case axes.CumsumOp():
            yield Arithmetic("add", type, size)
        case axes.ScatteringOp() if op.reduction:
            yield Arithmetic(op.reduction.function, type, op.input_types[1].size)


def _products(op: axes.ConvOp) -> Length:
    """Transposes and gradients are written as plain convolutions, padded before and cropped after.

    So only the positions that are kept count, and no more than the input has elements before its padding.
    """
    seen, y = without(op.windowed_type().lengths, op.taps), op.result
    sliding = {window.along for window in op.windows.data}
    while isinstance(crop := y.get_user_of_unique_use(), axes.SliceOp) and crop.along.data in sliding:
        seen[crop.along.data], y = crop.count, crop.result
    positions, x = minimum(product(seen.values()), type_of(op.x).size), op.x
    while isinstance(view := x.owner, axes.ViewOp) and not _repeats(view):
        positions, x = minimum(positions, view.source.size), view.operands[0]
    return positions * product(without(type_of(op.filter).lengths, type_of(op.x).names).values())


def _repeats(view: axes.ViewOp) -> bool:
    return isinstance(view, axes.BroadcastOp) and view.type.size != view.source.size


def executed(op: kernels.BodyOp) -> Iterator[Arithmetic]:
    """In one launch of its kernel. A guard counts as if it always held."""
    match op:
        case kernels.ApplyOp() if op.function.data not in _FREE:
            stored = op.kernel.mma if op.parent_op() is not op.kernel else None
            type = stored.data if stored and stored.data != "tf32" else NAMES[kernels.dtype_of(op.inputs[-1])]
            yield Arithmetic(op.function.data, type, op.trips())
        case kernels.StageOp():
            for kind, total in zip(op.kinds.data, op.totals, strict=True):
                function = scalars.REDUCTIONS[kind].function
                yield Arithmetic(function, NAMES[kernels.dtype_of(total)], op.trips() * op.volume)
        case kernels.SoftmaxOp():
            yield from (Arithmetic(f, "f32", op.trips() * op.volume) for f in ("max", "sub", "exp", "add"))
        case kernels.MixOp():
            yield from (Arithmetic(f, "f32", op.trips() * n) for f, n in _mixing(op.matrices).items())


def _mixing(matrices: list[Array]) -> Counter[str]:
    """One axis after another. A factor of 0 costs nothing, and one of 1 or -1 only its addition."""
    counts, shape = Counter[str](), [matrix.shape[1] for matrix in matrices]
    for axis, matrix in enumerate(matrices):
        lines = int(np.prod(shape)) // shape[axis]
        counts["add"] += lines * int(np.count_nonzero(matrix) - len(matrix))
        counts["mul"] += lines * int(np.count_nonzero(~np.isin(matrix, (-1, 0, 1))))
        shape[axis] = len(matrix)
    return counts
