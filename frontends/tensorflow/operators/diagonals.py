"""TensorFlow's ops on the diagonals of matrices.

A band of diagonals is packed into rows, with the highest first. A single diagonal has no axis for them.
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, patterns, shape_of
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.operands import of_rank
from ngraph.support.dtypes import I64


@translates("Diag")
def diagonal(node: Node) -> SSAValue:
    build, shape = node.build, shape_of(of_rank(node, 0, 1))
    is_on = build.apply("equal", patterns.diagonal_numbers(build, size := product(shape), size), 0)
    return build.reshape(build.apply("where", is_on, build.reshape(node[0], [size]), 0), [*shape, *shape])


@translates("DiagPart")
def diagonal_part(node: Node) -> SSAValue:
    build, shape = node.build, shape_of(of_rank(node, 0, 2))
    half, message = (
        shape[: len(shape) // 2],
        f"the shape {format_shape(shape)} does not have two equal halves",
    )
    square = build.reshape(build.fit(node[0], [*half, *half], message), [size := product(half), size])
    return build.reshape(build.gather(square, [build.arange(size, I64)] * 2, 0), half)


@translates("MatrixBandPart")
def band_part(node: Node) -> SSAValue:
    """A negative count keeps the whole triangle."""
    build, f, x = node.build, node.build.apply, of_rank(node, 0, 2)
    above = patterns.diagonal_numbers(build, *shape_of(x)[-2:])
    lower, upper = (build.evaluator.tensor(node.integer_input(i)) for i in (1, 2))
    kept = (
        f("or", f("less", n, 0), f("less_equal", d, n)) for n, d in ((lower, f("neg", above)), (upper, above))
    )
    return f("where", f("and", *kept), x, 0)


@dataclass(frozen=True)
class _Band:
    node: Node
    lowest: int
    highest: int

    @staticmethod
    def of(node: Node, position: int) -> "_Band":
        ends = node.listed(position) if node.op.endswith(("V2", "V3")) else [0]
        if len(ends) not in (1, 2) or ends[0] > ends[-1]:
            raise Invalid(f"k must be one diagonal, or the lowest and the highest, but is {ends}")
        return _Band(node, ends[0], ends[-1])

    @property
    def count(self) -> int:
        return self.highest - self.lowest + 1

    def longest(self, rows: Length, columns: Length) -> Length:
        evaluator = self.node.build.evaluator
        longest = evaluator.minimum(rows + min(self.highest, 0), columns - max(self.lowest, 0))
        evaluator.require(longest, f"a matrix of {rows} by {columns} has no diagonal {self.lowest}")
        return longest

    def margin(self, numbers: SSAValue, rows: Length, columns: Length) -> SSAValue:
        """The padding ahead of these diagonals, once packed. `align` is for those above, then those below."""
        node, f, tensor = self.node, self.node.build.apply, self.node.build.evaluator.tensor
        align = "LEFT_LEFT"
        if node.op.endswith("V3"):
            align = node.choice("align", "RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")
        own = f(
            "min", f("add", tensor(rows), f("min", numbers, 0)), f("sub", tensor(columns), f("relu", numbers))
        )
        spare = f("sub", tensor(self.longest(rows, columns)), own)
        return f(
            "where",
            f("greater", numbers, 0),
            *(spare if side == "RIGHT" else tensor(0) for side in align.split("_")),
        )

    def unpacked(self, packed: SSAValue, others: SSAValue, rows: Length, columns: Length) -> SSAValue:
        build, f = self.node.build, self.node.build.apply
        packed = packed if self.count > 1 else build.unsqueeze(packed, [-2])
        batch, wanted = shape_of(packed)[:-2], [self.count, self.longest(rows, columns)]
        message = (
            f"diagonals of the shape {format_shape(shape_of(packed))} "
            f"do not fit matrices of {rows} by {columns}"
        )
        packed = build.fit(packed, [*batch, *wanted], message)
        numbers = patterns.diagonal_numbers(build, rows, columns)
        inside = f("and", f("greater_equal", numbers, self.lowest), f("less_equal", numbers, self.highest))
        along = f(
            "add",
            f("sub", build.arange(columns, I64), f("relu", numbers)),
            self.margin(numbers, rows, columns),
        )
        places = [f("where", inside, place, 0) for place in (f("sub", self.highest, numbers), along)]
        return f("where", inside, build.gather(packed, places, len(batch)), others)


def _padding(node: Node, position: int) -> SSAValue:
    return (
        node.scalar(position) if node.op.endswith(("V2", "V3")) else node.build.full([], 0, dtype_of(node[0]))
    )


@translates("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def from_diagonals(node: Node) -> SSAValue:
    """A length of -1 is the least that will do. If both are, the matrices are square."""
    evaluator, band = node.build.evaluator, _Band.of(node, 1)
    longest = shape_of(of_rank(node, 0, min(band.count, 2)))[-1]
    least = [longest - min(band.highest, 0), longest + max(band.lowest, 0)]
    given = [-1, -1] if node.op == "MatrixDiag" else [node.integer_input(2), node.integer_input(3)]
    least = [evaluator.maximum(*least)] * 2 if given == [-1, -1] else least
    rows, columns = (
        fewest if n == -1 else evaluator.length(n) for n, fewest in zip(given, least, strict=True)
    )
    return band.unpacked(node[0], _padding(node, 4), rows, columns)


@translates("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def with_diagonals(node: Node) -> SSAValue:
    band, (*batch, rows, columns) = _Band.of(node, 2), shape_of(of_rank(node, 0, 2))
    packed = of_rank(node, 1, rank := len(batch) + min(band.count, 2), rank)
    return band.unpacked(
        node.build.fit(packed, [*batch, *shape_of(packed)[len(batch) :]]), node[0], rows, columns
    )


@translates("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def to_diagonals(node: Node) -> SSAValue:
    build, f, band = node.build, node.build.apply, _Band.of(node, 1)
    *batch, rows, columns = shape_of(of_rank(node, 0, 2))
    numbers = build.unsqueeze(f("sub", band.highest, build.arange(band.count, I64)), [1])
    along = f("sub", build.arange(band.longest(rows, columns), I64), band.margin(numbers, rows, columns))
    row, column = f("sub", along, f("min", numbers, 0)), f("add", along, f("relu", numbers))
    inside = f(
        "and",
        f("less", row, build.evaluator.tensor(rows)),
        f("less", column, build.evaluator.tensor(columns)),
    )
    inside = f("and", inside, f("greater_equal", along, 0))
    found = build.gather(node[0], [f("where", inside, place, 0) for place in (row, column)], len(batch))
    y = f("where", inside, found, _padding(node, 2))
    return y if band.count > 1 else build.squeeze(y, [-2])
