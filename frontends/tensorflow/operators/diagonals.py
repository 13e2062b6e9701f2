"""TensorFlow's ops on the diagonals of matrices.

A diagonal's number is `column - row`, so the main one is 0 and those above it are positive. A band of
diagonals is packed as the rows of a matrix, highest first, and the shorter ones are padded:

    1 2 3                       . 2 6
    4 5 6    band -1 to 1 ->    1 5 9    with the alignment RIGHT_LEFT
    7 8 9                       4 8 .

A band of one diagonal is packed as a vector.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from ngraph.dialects.operators import minimum, relu, where
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import Integer, Invalid, dtype_of, format_shape, patterns, shape_of
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.operands import input_of_rank
from ngraph.support.dtypes import I64

_INFER = -1
"""The number of rows or columns that asks for the fewest that hold the diagonals."""


@translates("Diag")
def diagonal(node: Node) -> SSAValue:
    """Return a tensor of twice the rank, with x[i, j, ...] at [i, j, ..., i, j, ...] and zeros elsewhere."""
    build = node.build
    shape = shape_of(input_of_rank(node, 0, 1))
    size = product(shape)
    is_on_diagonal = build.expr(patterns.diagonal_numbers(build, size, size)) == 0
    square = where(is_on_diagonal, build.reshape(node[0], [size]), 0)
    return build.reshape(square.value, [*shape, *shape])


@translates("DiagPart")
def diagonal_part(node: Node) -> SSAValue:
    """Return the elements at [i, j, ..., i, j, ...], which undoes Diag."""
    build = node.build
    shape = shape_of(input_of_rank(node, 0, 2))
    half = shape[: len(shape) // 2]
    size = product(half)
    message = f"the shape {format_shape(shape)} does not have two equal halves"
    square = build.reshape(build.fit(node[0], [*half, *half], message), [size, size])
    positions = build.arange(size, I64)
    return build.reshape(build.gather(square, [positions, positions], 0), half)


@translates("MatrixBandPart")
def band_part(node: Node) -> Expr:
    """Zero all but some diagonals below the main one and some above. A negative count keeps all of a side."""
    build = node.build
    x = input_of_rank(node, 0, 2)
    numbers = build.expr(patterns.diagonal_numbers(build, *shape_of(x)[-2:]))
    count_below = build.expr(build.evaluator.tensor(node.integer_input(1)))
    count_above = build.expr(build.evaluator.tensor(node.integer_input(2)))
    is_high_enough = (count_below < 0) | (-numbers <= count_below)
    is_low_enough = (count_above < 0) | (numbers <= count_above)
    return where(is_high_enough & is_low_enough, x, 0)


def _takes_band(node: Node) -> bool:
    """Tell whether the op has inputs for a band and its padding. The first version has only diagonal 0."""
    return node.op.endswith(("V2", "V3"))


def _padding_value(node: Node, position: int) -> SSAValue:
    if _takes_band(node):
        return node.scalar(position)
    return node.build.full([], 0, dtype_of(node[0]))


@dataclass(frozen=True)
class _Band:
    """The consecutive diagonals that a node reads or writes, from `lowest` to `highest` inclusive."""

    node: Node
    lowest: int
    highest: int

    @staticmethod
    def of(node: Node, position: int) -> _Band:
        """Read the band from the node's input `k`, which is at `position`."""
        ends = node.static_integers(position) if _takes_band(node) else [0]
        if len(ends) not in (1, 2) or ends[0] > ends[-1]:
            raise Invalid(f"k must be one diagonal, or the lowest and the highest, but is {ends}")
        return _Band(node, ends[0], ends[-1])

    @property
    def count(self) -> int:
        return self.highest - self.lowest + 1

    @property
    def packed_rank(self) -> int:
        """The number of axes of one matrix's packed diagonals."""
        return 1 if self.count == 1 else 2

    def packed_length(self, rows: Length, columns: Length) -> Length:
        """Return the length of the band's longest diagonal, to which the others are padded."""
        evaluator = self.node.build.evaluator
        longest = evaluator.minimum(rows + min(self.highest, 0), columns - max(self.lowest, 0))
        # `require` demands that its first argument is not negative.
        evaluator.require(longest, f"a matrix of {rows} by {columns} has no diagonal {self.lowest}")
        return longest

    def leading_padding(self, numbers: Expr, rows: Length, columns: Length) -> Expr:
        """Return how many elements of padding precede each of the numbered diagonals, once it is packed."""
        node = self.node
        tensor = node.build.evaluator.tensor
        # Only V3 has the attribute. Its two words are for the diagonals above the main one and those below.
        alignment = "LEFT_LEFT"
        if node.op.endswith("V3"):
            alignment = node.choice("align", "RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")
        side_above, side_below = alignment.split("_")

        # Diagonal d starts at row max(-d, 0) and column max(d, 0), and runs until either side ends.
        length = minimum(tensor(rows) + minimum(numbers, 0), tensor(columns) - relu(numbers))
        padding = tensor(self.packed_length(rows, columns)) - length
        is_above = numbers > 0
        padding_above = padding if side_above == "RIGHT" else tensor(0)
        padding_below = padding if side_below == "RIGHT" else tensor(0)
        return where(is_above, padding_above, padding_below)

    def unpack(self, packed: SSAValue, background: SSAValue, rows: Length, columns: Length) -> Expr:
        """Return matrices that have the packed diagonals within the band, and `background` outside it."""
        build = self.node.build
        if self.count == 1:
            packed = build.unsqueeze(packed, [-2])
        batch = shape_of(packed)[:-2]
        message = (
            f"diagonals of the shape {format_shape(shape_of(packed))} "
            f"do not fit matrices of {rows} by {columns}"
        )
        packed = build.fit(packed, [*batch, self.count, self.packed_length(rows, columns)], message)

        # Find where each element of a matrix lies among the packed diagonals.
        numbers = build.expr(patterns.diagonal_numbers(build, rows, columns))
        is_in_band = (numbers >= self.lowest) & (numbers <= self.highest)
        along_diagonal = build.arange(columns, I64) - relu(numbers)
        packed_column = along_diagonal + self.leading_padding(numbers, rows, columns)
        packed_row = self.highest - numbers
        indices = [where(is_in_band, index, 0).value for index in (packed_row, packed_column)]
        return where(is_in_band, build.gather(packed, indices, len(batch)), background)


@translates("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def from_diagonals(node: Node) -> Expr:
    """Build matrices from packed diagonals. If both of their lengths are left to infer, they are square."""
    evaluator = node.build.evaluator
    band = _Band.of(node, 1)
    packed_length = shape_of(input_of_rank(node, 0, band.packed_rank))[-1]
    given_rows: Integer = node.integer_input(2) if _takes_band(node) else _INFER
    given_columns: Integer = node.integer_input(3) if _takes_band(node) else _INFER

    min_rows = packed_length - min(band.highest, 0)
    min_columns = packed_length + max(band.lowest, 0)
    if given_rows == _INFER and given_columns == _INFER:
        min_rows = min_columns = evaluator.maximum(min_rows, min_columns)
    rows = min_rows if given_rows == _INFER else evaluator.length(given_rows)
    columns = min_columns if given_columns == _INFER else evaluator.length(given_columns)
    return band.unpack(node[0], _padding_value(node, 4), rows, columns)


@translates("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonals(node: Node) -> Expr:
    """Replace a band of the matrices in the first input with the packed diagonals in the second."""
    band = _Band.of(node, 2)
    *batch, rows, columns = shape_of(input_of_rank(node, 0, 2))
    rank = len(batch) + band.packed_rank
    packed = input_of_rank(node, 1, rank, rank)
    packed = node.build.fit(packed, [*batch, *shape_of(packed)[len(batch) :]])
    return band.unpack(packed, node[0], rows, columns)


@translates("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def to_diagonals(node: Node) -> SSAValue:
    """Pack a band of each matrix."""
    build = node.build
    tensor = build.evaluator.tensor
    band = _Band.of(node, 1)
    *batch, rows, columns = shape_of(input_of_rank(node, 0, 2))

    # Find where each packed element lies in a matrix. Padding lies outside it.
    descending = band.highest - build.expr(build.arange(band.count, I64))
    numbers = build.expr(build.unsqueeze(descending.value, [1]))
    packed_column = build.arange(band.packed_length(rows, columns), I64)
    along_diagonal = packed_column - band.leading_padding(numbers, rows, columns)
    row = along_diagonal - minimum(numbers, 0)
    column = along_diagonal + relu(numbers)
    is_inside = (row < tensor(rows)) & (column < tensor(columns)) & (along_diagonal >= 0)

    indices = [where(is_inside, index, 0).value for index in (row, column)]
    elements = build.gather(node[0], indices, len(batch))
    packed = where(is_inside, elements, _padding_value(node, 2)).value
    return build.squeeze(packed, [-2]) if band.count == 1 else packed
