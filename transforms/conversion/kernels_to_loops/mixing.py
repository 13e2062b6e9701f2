"""The arithmetic of `kernels.mix`: small constant matrices, such as Winograd's transforms, written out.

Two rows of a matrix are mirrored if they differ only in some signs. They then share their work:

    y0 = a + 2b + 4c + 8d           even = a + 4c,  odd = b/4 + d
    y1 = a - 2b + 4c - 8d     ->    y0 = even + 8 odd,  y1 = even - 8 odd

Mirrored columns likewise share the sum and the difference of their two inputs.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np
from xdsl.dialects import arith, math
from xdsl.ir import Attribute, SSAValue

from ngraph.dialects.loops import element_of
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.symbolic.ranges import delinearize, linearize
from ngraph.support.dtypes import Array
from ngraph.transforms.loops.builder import LoopBuilder
from ngraph.transforms.loops.values import ValueBuilder, with_lanes

Reader = Callable[[Sequence[Length]], SSAValue]
"""A callback that builds the value at some position of an array."""


def apply_matrices(
    build: LoopBuilder,
    matrices: Sequence[Array],
    lengths: Sequence[int],
    read: Reader,
    element: Attribute,
    width: int,
) -> SSAValue:
    """Multiply an array by a matrix along each axis, and return the scratch memory that has the results.

    The last axis goes first. Each is a loop over the array's lines, in which one product is written out.
    """
    lengths = list(lengths)
    for axis, matrix in reversed(list(enumerate(matrices))):
        lengths[axis] = len(matrix)
        results = _Scratch(build, build.scratch(element, prod(lengths) * width), tuple(lengths), width)
        _transform_lines(build, matrix, axis, read, results)
        read = results.load
    return results.memory


class _Scratch(NamedTuple):
    """A row-major array of vectors in scratch memory."""

    build: LoopBuilder
    memory: SSAValue
    shape: tuple[int, ...]
    width: int

    def load(self, position: Sequence[Length]) -> SSAValue:
        type = with_lanes(element_of(self.memory.type), self.width)
        return self.build.load(self.memory, linearize(position, self.shape) * self.width, type)

    def store(self, value: SSAValue, position: Sequence[Length]) -> None:
        vector = self.build.broadcast(value, self.width)
        self.build.store(vector, self.memory, linearize(position, self.shape) * self.width)


def _transform_lines(build: LoopBuilder, matrix: Array, axis: int, read: Reader, results: _Scratch) -> None:
    other_lengths = results.shape[:axis] + results.shape[axis + 1 :]

    def transform_line(number: Length) -> None:
        others = delinearize(number, other_lengths)

        def at(position: int) -> list[Length]:
            return [*others[:axis], position, *others[axis:]]

        inputs = [read(at(position)) for position in range(matrix.shape[1])]
        for position, value in enumerate(_matrix_times_vector(build, matrix, inputs)):
            results.store(value, at(position))

    build.for_each(0, prod(other_lengths), transform_line)


def _mirrored_pairs(vectors: Array, min_nonzero: int) -> list[tuple[int, int]]:
    """Return disjoint pairs of vectors that differ in some of their signs, not all, and in nothing else."""
    pairs = []
    paired: set[int] = set()
    for a, b in combinations(range(len(vectors)), 2):
        if a in paired or b in paired or np.count_nonzero(vectors[a]) < min_nonzero:
            continue
        products = vectors[a] * vectors[b]
        has_mixed_signs = (products > 0).any() and (products < 0).any()
        if has_mixed_signs and np.array_equal(abs(vectors[a]), abs(vectors[b])):
            pairs.append((a, b))
            paired |= {a, b}
    return pairs


def _matrix_times_vector(build: ValueBuilder, matrix: Array, values: list[SSAValue]) -> list[SSAValue]:
    """Multiply by one matrix, sharing work between its mirrored rows, or else its mirrored columns."""
    # Rows with only two terms have no partial sum to share.
    mirrored_rows = _mirrored_pairs(matrix, min_nonzero=3)
    if not mirrored_rows:
        matrix, values = _share_columns(build, matrix, values)
    results: dict[int, SSAValue] = {}
    for a, b in mirrored_rows:
        even_factors = (matrix[a] + matrix[b]) / 2
        odd_factors = (matrix[a] - matrix[b]) / 2
        scale = odd_factors[np.flatnonzero(odd_factors)[-1]]  # Taking it out leaves one factor of 1.
        even = _weighted_sum(build, list(even_factors), values)
        odd = _weighted_sum(build, list(odd_factors / scale), values)
        results[a] = _weighted_sum(build, [1, scale], [even, odd])
        results[b] = _weighted_sum(build, [1, -scale], [even, odd])
    for row, factors in enumerate(matrix):
        if row not in results:
            results[row] = _weighted_sum(build, list(factors), values)
    return [results[row] for row in range(len(matrix))]


def _share_columns(
    build: ValueBuilder, matrix: Array, values: list[SSAValue]
) -> tuple[Array, list[SSAValue]]:
    """Return a sparser matrix and its inputs, in which mirrored columns take a sum and a difference."""
    new_matrix = matrix.copy()
    new_values = list(values)
    for a, b in _mirrored_pairs(matrix.T, min_nonzero=2):
        new_values[a] = build.apply(arith.AddfOp, values[a], values[b])
        new_values[b] = build.apply(arith.SubfOp, values[a], values[b])
        new_matrix[:, a] = (matrix[:, a] + matrix[:, b]) / 2
        new_matrix[:, b] = (matrix[:, a] - matrix[:, b]) / 2
    return new_matrix, new_values


def _weighted_sum(build: ValueBuilder, factors: Sequence[float], values: Sequence[SSAValue]) -> SSAValue:
    """Return the sum of each value times its factor, with no multiplication where 0, 1 or -1 allows it."""
    terms = [(factor, value) for factor, value in zip(factors, values, strict=True) if factor != 0]
    if not terms:
        return build.constant(0, values[0].type)
    terms.sort(key=lambda term: term[0] != 1)  # A factor of 1 goes first, where it costs no op.
    factor, total = terms[0]
    if factor != 1:
        total = build.apply(arith.MulfOp, total, float(factor))
    for factor, value in terms[1:]:
        if factor == 1:
            total = build.apply(arith.AddfOp, total, value)
        elif factor == -1:
            total = build.apply(arith.SubfOp, total, value)
        else:
            total = build.apply(math.FmaOp, value, float(factor), total)
    return total
