"""Tiles an attention along its queries, together with the formula of its scores, so memory stays linear.

    scan over the blocks of queries {
      scores = the formula, on this block's queries and on the keys that they may see
      ...
    }

The formula is every op before the attention that has both the queries' axis and the keys'. What it reads are
its leaves, such as the queries, the keys and a mask. The attention's gradient is built in this way, and so is
attention with dropout.
"""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, fresh_name
from ngraph.dialects.symbolic.lengths import Length, ceildiv, maximum, minimum, size_hint, symbols
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.base import without
from ngraph.support.dtypes import HALVES, I64
from ngraph.transforms.axes.editing import axis_before

BLOCK_QUERIES = 128
"""The number of queries in a block. With fewer, adding to the keys' gradient would outweigh the products."""


class Part(NamedTuple):
    """The part of a tensor that one block needs, by the names of its axes of queries and of keys, if any."""

    whole: SSAValue
    queries: str | None
    keys: str | None

    @staticmethod
    def of(whole: SSAValue, queries: str | None, keys: str | None) -> "Part":
        names = type_of(whole).names
        return Part(whole, queries if queries in names else None, keys if keys in names else None)


def long_query_axis(op: axes.AttentionOp) -> str | None:
    """Return the axis along which to cut an attention into blocks, or None if it is too short to need it."""
    scores, values, *_ = op.input_types
    rows = without(scores.lengths, values.names)
    if not rows or op.type.dtype in HALVES:
        return None
    # A head that shares its keys, or a batch, is also a row. The queries are the likeliest to be many.
    longest = max(reversed(rows), key=lambda name: (not isinstance(rows[name], int), size_hint(rows[name])))
    name = op.band.queries if op.band else longest
    length = scores.lengths[name]
    return None if isinstance(length, int) and length <= BLOCK_QUERIES else name


def _operand_parts(part: Part) -> list[Part] | None:
    """Return the parts from which the op that defines a tensor can compute a part of it, or None."""
    op = part.whole.owner
    if part.queries is None or part.keys is None or not isinstance(op, axes.AxesOp) or not op.needs_no_check:
        return None
    if isinstance(op, axes.ElementwiseOp | axes.DotOp | axes.BroadcastOp):
        return [Part.of(x, part.queries, part.keys) for x in op.operands]
    if isinstance(op, axes.ViewOp):
        queries = axis_before(op, part.queries)
        keys = axis_before(op, part.keys)
        return None if queries is None or keys is None else [Part(op.x, queries, keys)]
    return None


class QueryBlocks:
    """An attention that is to be computed in blocks of queries. The formula ends at any value in `stops`."""

    def __init__(self, op: axes.AttentionOp, queries: str, stops: Container[SSAValue] = ()) -> None:
        self.op = op
        self.stops = stops
        self.operands = [Part.of(x, queries, op.over.data) for x in op.operands]
        self.result = Part(op.result, queries, None)
        self.queries = Axis(queries, type_of(op.x).lengths[queries])

    def inputs_of(self, part: Part) -> list[Part] | None:
        return None if part.whole in self.stops else _operand_parts(part)

    def leaves(self) -> list[Part]:
        visited: dict[Part, None] = {}
        worklist = list(self.operands)
        while worklist:
            part = worklist.pop()
            if part not in visited:
                visited[part] = None
                worklist += self.inputs_of(part) or []
        return [part for part in visited if self.inputs_of(part) is None]

    def accumulate(
        self, build: AxesBuilder, parts: Sequence[Part], terms: Callable[["QueryBlock"], Sequence[SSAValue]]
    ) -> Sequence[SSAValue]:
        """Build the loop, and return a tensor like each of `parts`, in which the blocks' terms are summed."""
        for requirement in self.op.all_requirements():
            build.require(requirement)
        steps = Axis("block", ceildiv(self.queries.length, BLOCK_QUERIES))
        starts = build.apply("mul", build.iota(steps, I64), BLOCK_QUERIES)
        taken = symbols(length for part in self.leaves() for length in type_of(part.whole).shape)
        name = fresh_name("?first_query", set(taken)).removeprefix("?")

        def step(totals: Sequence[SSAValue], slices: Sequence[SSAValue]) -> list[SSAValue]:
            block = QueryBlock(self, build, build.measure(slices[0], name))
            triples = zip(parts, totals, terms(block), strict=True)
            return [block.add(part._replace(whole=total), term) for part, total, term in triples]

        totals = build.scan(steps, [build.full(0, self._total_type(part)) for part in parts], [starts], step)
        return [build.reorder(x, type_of(part.whole).names) for x, part in zip(totals, parts, strict=True)]

    def _total_type(self, part: Part) -> axes.TensorType:
        """Return a type in which a block's part is contiguous, since a loop's values keep their layout."""
        whole = type_of(part.whole)
        score_axes = type_of(self.op.x).names

        def rank(name: str) -> int:
            if name in (part.queries, part.keys):
                return 1
            return 0 if name in score_axes else 2

        return axes.TensorType.of(
            {name: whole.lengths[name] for name in sorted(whole.names, key=rank)}, whole.dtype
        )


class QueryBlock:
    """A builder of one step of the loop, whose first query is at `start`."""

    def __init__(self, blocks: QueryBlocks, build: AxesBuilder, start: Length) -> None:
        self._blocks = blocks
        self._build = build
        op = blocks.op
        queries = blocks.queries.length
        keys = type_of(op.x).lengths[op.over.data]
        remaining = maximum(queries - start, 0)
        count = BLOCK_QUERIES if queries % BLOCK_QUERIES == 0 else minimum(BLOCK_QUERIES, remaining)
        first_key: Length = 0
        end_key = keys
        # Without `safe`, a query that sees no key must give NaN, which takes a key to come from.
        if op.band and op.safe and op.band.lowest is not None:
            first_key = minimum(maximum(start + op.band.lowest, 0), keys)
        if op.band and op.safe and op.band.highest is not None:
            end_key = minimum(maximum(start + count + op.band.highest, first_key), keys)
        self._queries = start, count
        self._keys = first_key, end_key - first_key
        self._tiles: dict[Part, SSAValue] = {}
        self.formula: list[Operation] = []
        """The copies of the formula's ops, in order."""

    def attention(self) -> axes.AttentionOp:
        """Build this block's attention."""
        op = self._blocks.op
        properties = dict(op.properties)
        if op.band:
            properties |= op.band.shifted(self._queries[0] - self._keys[0]).properties()
        operands = [self.tile(part) for part in self._blocks.operands]
        copy = self._build.make(axes.AttentionOp, operands, op.type.names, **properties).owner
        assert isinstance(copy, axes.AttentionOp)
        return copy

    def tile(self, part: Part) -> SSAValue:
        """Build a part of a tensor: by its formula if it has one, and otherwise as a slice."""
        if part not in self._tiles:
            self._tiles[part] = self._new_tile(part)
        return self._tiles[part]

    def _new_tile(self, part: Part) -> SSAValue:
        build = self._build
        op = part.whole.owner
        if isinstance(op, axes.RandomOp):  # Its numbers depend on their positions in the whole.
            return self.tile(part._replace(whole=op.decompose(build)))
        inputs = self._blocks.inputs_of(part)
        if inputs is None:
            # The reorder keeps two parts of one tensor distinct, even if both are the whole of it.
            return build.make(axes.ReorderOp, [self.slice(part)])
        assert isinstance(op, axes.AxesOp)
        counts = {name: count for name, (_, count) in self._windows(part).items()}
        result_type = axes.TensorType.of(op.type.lengths | counts, op.type.dtype)
        copy = type(op).make([self.tile(each) for each in inputs], result_type, **op.properties)
        self.formula.append(copy)
        return build.insert(copy)

    def _windows(self, part: Part) -> dict[str, tuple[Length, Length]]:
        """Return the start and the length of a part along each axis that is cut."""
        pairs = (part.queries, self._queries), (part.keys, self._keys)
        lengths = type_of(part.whole).lengths
        return {name: window for name, window in pairs if name is not None and window != (0, lengths[name])}

    def slice(self, part: Part) -> SSAValue:
        x = part.whole
        for name, (start, count) in self._windows(part).items():
            x = self._build.slice(x, name, start, count)
        return x

    def add(self, total: Part, term: SSAValue) -> SSAValue:
        """Add a term to a part of a total, and return the whole."""
        # No other block has these queries, so there the total is still zero.
        new = term if total.queries is not None else self._build.apply("add", self.slice(total), term)
        slices = {name: (start, 1) for name, (start, _) in self._windows(total).items()}
        return self._build.update_slice(total.whole, new, slices) if slices else new
