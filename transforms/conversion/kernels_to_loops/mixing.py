"""The arithmetic of `kernels.mix`, in which mirrored rows, or mirrored columns, share their work."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from xdsl.dialects import arith, math
from xdsl.ir import SSAValue

from ngraph.support.dtypes import Array
from ngraph.transforms.loops.values import Values

Terms = list[tuple[float, SSAValue]]


def mixed(build: Values, matrices: list[Array], values: Iterator[SSAValue]) -> Iterator[tuple[int, SSAValue]]:
    """Each result with its row-major position. It takes and gives a line at a time, to spare registers."""
    if not matrices:
        yield 0, next(values)
        return
    matrix, *inner = matrices
    parts = [dict(mixed(build, inner, values)) for _ in range(matrix.shape[1])]
    for position in parts[0]:
        line = _product(build, matrix, [part[position] for part in parts])
        yield from ((row * len(parts[0]) + position, value) for row, value in enumerate(line))


def _mirrored(vectors: Array, least: int) -> list[tuple[int, int]]:
    """Pairs that differ only in some signs, and have at least so many elements that are not zero."""
    pairs: list[tuple[int, int]] = []
    for a, b in combinations(range(len(vectors)), 2):
        is_free = not any({a, b} & set(pair) for pair in pairs)
        signs = set(np.sign(vectors[a] * vectors[b])) - {0}
        is_alike = np.array_equal(abs(vectors[a]), abs(vectors[b])) and np.count_nonzero(vectors[a]) >= least
        pairs += [(a, b)] if is_free and is_alike and len(signs) == 2 else []
    return pairs


def _product(build: Values, matrix: Array, values: list[SSAValue]) -> list[SSAValue]:
    if not (rows := _mirrored(matrix, 3)):
        matrix = matrix.copy()
        for a, b in _mirrored(matrix.T, 2):
            values[a], values[b] = (
                build.apply(op, values[a], values[b]) for op in (arith.AddfOp, arith.SubfOp)
            )
            first, second = matrix[:, a].copy(), matrix[:, b].copy()
            matrix[:, a], matrix[:, b] = (first + second) / 2, (first - second) / 2
    results: dict[int, SSAValue] = {}
    for a, b in rows:
        even, odd = (matrix[a] + matrix[b]) / 2, (matrix[a] - matrix[b]) / 2
        scale = odd[np.flatnonzero(odd)[-1]]
        shared, opposed = (_sum(build, list(zip(part, values, strict=True))) for part in (even, odd / scale))
        results[a], results[b] = (_sum(build, [(1, shared), (sign * scale, opposed)]) for sign in (1, -1))
    return [
        results.get(r) or _sum(build, list(zip(row, values, strict=True))) for r, row in enumerate(matrix)
    ]


def _sum(build: Values, terms: Terms) -> SSAValue:
    zero = [(0.0, terms[0][1])]
    (factor, total), *rest = (
        sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1) or zero
    )
    if factor != 1:
        total = build.apply(arith.MulfOp, total, float(factor)) if factor else build.constant(0, total.type)
    for factor, value in rest:
        if abs(factor) == 1:
            total = build.apply(arith.AddfOp if factor > 0 else arith.SubfOp, total, value)
        else:
            total = build.apply(math.FmaOp, value, float(factor), total)
    return total
