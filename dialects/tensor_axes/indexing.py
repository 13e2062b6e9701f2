"""Concat, gather and scatter: the ops that pick each element from one of several places, or put it in one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import operand_def, prop_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import NameAttr, NamesAttr
from ngraph.dialects.operators import maximum, where
from ngraph.dialects.scalars import (
    FUNCTIONS,
    REDUCTIONS,
    Reduction,
    ValueFailure,
    accumulator_dtype,
    common_dtype,
)
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes.base import (
    AxesOp,
    Named,
    Requirement,
    TensorType,
    check_axes,
    matching_lengths,
    tensor_syntax,
    type_of,
    union,
    without,
)
from ngraph.dialects.tensor_axes.expr import Expr
from ngraph.support.dtypes import ANY, I64, INTEGERS, Array
from ngraph.support.third_party.xdsl_ops import op_definition

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder

MAX_PIECES = 64
"""The most operands that the builder gives one concat. A wider one is built as a tree.

That bounds the work of a pass that looks at all the siblings of one piece.
"""


@op_definition
class ConcatOp(AxesOp):
    """Tensors joined end to end along one axis. The operands have the same axes, in any order.

    Example: `axes.concat %a, %b along C`
    """

    name = "axes.concat"
    inputs = var_operand_def(TensorType)
    along = prop_def(NameAttr)
    assembly_format = tensor_syntax("%inputs `along` $along")
    ONLY_MOVES: ClassVar[bool] = True

    def infer(self) -> TensorType:
        types = self.input_types
        along = self.along.data
        if not types:
            raise VerifyException("needs at least one operand")
        check_axes([along], types[0])
        for type in types:
            if set(type.names) != set(types[0].names):
                raise VerifyException(f"{types[0].brief()} and {type.brief()} do not have the same axes")
        lengths = union(types) | {along: sum(type.lengths[along] for type in types)}
        return TensorType.of(lengths, common_dtype([type.dtype for type in types], ANY))

    def requirements(self) -> Iterator[Requirement]:
        return matching_lengths(self.input_types, ignoring=[self.along.data])

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        names = self.type.names
        return Named(np.concatenate([x.aligned(names) for x in inputs], names.index(self.along.data)), names)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        lengths = [type.lengths[self.along.data] for type in self.input_types]
        return build.slice(cotangent, self.along.data, sum(lengths[:position]), lengths[position])


def out_of_range(axis: str, length: Length) -> str:
    """Return the message of a call that fails because of a bad index."""
    return f"an index is out of range for axis '{axis}', whose length is {length}"


class IndexedOp(AxesOp):
    """The base of a gather or a scatter.

    Its first operand is a table, and its last ones are index tensors, one for each axis in `along`. A
    negative index counts from the end, and one that is out of range fails the call.
    """

    along = prop_def(NamesAttr)

    @property
    def can_fail(self) -> bool:
        return True

    @property
    def index_by_axis(self) -> dict[str, SSAValue]:
        """The index tensor for each indexed axis of the table."""
        first_index = len(self.operands) - len(self.along.data)
        return dict(zip(self.along.data, self.operands[first_index:], strict=True))

    @property
    def matched_types(self) -> list[TensorType]:
        """The types whose axes match by name: the indices', and the table's without its indexed axes."""
        table = self.input_types[0]
        table_rest = TensorType.of(without(table.lengths, self.along.data), table.dtype)
        index_types = [type_of(index) for index in self.index_by_axis.values()]
        return [*index_types, table_rest]

    def check_indices(self, indices: Sequence[SSAValue]) -> None:
        check_axes(self.along.data, self.input_types[0])
        if len(indices) != len(self.along.data):
            raise VerifyException(f"needs one index tensor for each of the axes {self.along.spelling()}")
        for index in indices:
            common_dtype([type_of(index).dtype], INTEGERS)

    def positions(self, table: Named, indices: Sequence[Named], names: Sequence[str]) -> tuple[Array, ...]:
        """Return a NumPy advanced index that selects one element of the table for each point of `names`.

        An index that is out of range raises a `ValueFailure`.
        """
        given = dict(zip(self.along.data, indices, strict=True))
        per_axis = []
        for name, length in zip(table.names, table.values.shape, strict=True):
            index = given[name] if name in given else Named(np.arange(length), (name,))
            per_axis.append(index.aligned(names))
        positions = np.broadcast_arrays(*per_axis)
        table_axes = self.input_types[0].data.axes
        for axis, length, position in zip(table_axes, table.values.shape, positions, strict=True):
            if np.any((position < -length) | (position >= length)):
                raise ValueFailure(out_of_range(axis.name, axis.length))
        return tuple(positions)


@op_definition
class GatherOp(IndexedOp):
    """The elements of a table at the positions that some integer tensors give, one for each listed axis.

    Example: `axes.gather %table at %ids along [V]`

    The result has the indices' axes and the table's other axes, matched by name. A negative index counts from
    the end, and one that is out of range fails the call.
    """

    name = "axes.gather"
    table = operand_def(TensorType)
    indices = var_operand_def(TensorType)
    assembly_format = tensor_syntax("%table `at` %indices `along` $along")
    ONLY_MOVES: ClassVar[bool] = True

    def infer(self) -> TensorType:
        self.check_indices(self.indices)
        return TensorType.of(union(self.matched_types), type_of(self.table).dtype)

    def requirements(self) -> Iterator[Requirement]:
        return matching_lengths(self.matched_types)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        table, *indices = inputs
        positions = self.positions(table, indices, self.type.names)
        return Named(np.asarray(table.values[positions]), self.type.names)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        # Only float operands are asked for, so this one is the table.
        return build.scatter_add(build.full(0, type_of(self.table)), cotangent, self.index_by_axis)


class ScatteringOp(IndexedOp):
    """The base of a scatter, which combines each update, in order, into the element that a gather reads."""

    table = operand_def(TensorType)
    updates = operand_def(TensorType)
    indices = var_operand_def(TensorType)

    @property
    def reduction(self) -> Reduction | None:
        """The reduction that combines an update with its element, or None if the update replaces it."""
        raise NotImplementedError

    def infer(self) -> TensorType:
        self.check_indices(self.indices)
        table = type_of(self.table)
        updates = type_of(self.updates)
        kinds = FUNCTIONS[self.reduction.function].kinds if self.reduction else ANY
        expected = TensorType.of(union(self.matched_types), common_dtype([table.dtype, updates.dtype], kinds))
        if set(updates.names) != set(expected.names):
            raise VerifyException(
                f"the updates must have the axes of {expected.brief()}, but are {updates.brief()}"
            )
        return table

    def requirements(self) -> Iterator[Requirement]:
        return matching_lengths([type_of(self.updates), *self.matched_types])

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        table, updates, *indices = inputs
        totals = table.values.astype(accumulator_dtype(self.type.dtype))
        positions = self.positions(table, indices, updates.names)
        values = updates.values.astype(totals.dtype)
        if self.reduction:
            self.reduction.ufunc.at(totals, positions, values)
        else:
            # Only with flat indices does NumPy keep the last of several updates in row-major order.
            flat_positions = tuple(np.broadcast_to(position, values.shape).ravel() for position in positions)
            totals[flat_positions] = values.ravel()
        return Named(totals, table.names)


@op_definition
class ScatterAddOp(ScatteringOp):
    """A table with each update added to the element that a gather would read: the transpose of a gather.

    Example: `axes.scatter_add %updates onto %table at %ids along [V]`
    """

    name = "axes.scatter_add"
    assembly_format = tensor_syntax("%updates `onto` %table `at` %indices `along` $along")

    @property
    def reduction(self) -> Reduction:
        return REDUCTIONS["sum"]

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return cotangent if position == 0 else build.gather(cotangent, self.index_by_axis)


@op_definition
class ScatterOp(ScatteringOp):
    """A table with each update combined into the element that a gather would read, by max, min, prod or last.

    Example: `axes.scatter max %updates onto %table at %ids along [V]`

    With `last`, an update replaces the element. Of several updates to one element, the last in the row-major
    order of their type wins. The other kinds include the table's own element.
    """

    name = "axes.scatter"
    kind = prop_def(NameAttr)
    assembly_format = tensor_syntax("$kind %updates `onto` %table `at` %indices `along` $along")

    @property
    def reduction(self) -> Reduction | None:
        if self.kind.data not in ("last", "prod", "max", "min"):
            raise VerifyException(f"'{self.kind.data}' is not a scatter; choose from last, prod, max, min")
        # `last` is not a reduction, so it gives None.
        return REDUCTIONS.get(self.kind.data)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        vjp = _ScatterVjp(self, build, cotangent, position)
        if self.kind.data == "last":
            return vjp.of_last().value
        if self.kind.data == "prod":
            return vjp.of_product().value
        return vjp.of_extremum().value


@dataclass
class _ScatterVjp:
    """The VJP of a scatter for one operand: the table at position 0, or the updates at position 1.

    Each element of the result is made from *contributors*: the table's element, and the updates sent there.
    """

    op: ScatterOp
    build: AxesBuilder
    cotangent: SSAValue
    position: int

    def of_last(self) -> Expr:
        """Give the whole cotangent to the contributor that was written last."""
        # Number the contributors in the order in which they are written, starting with the table's at -1.
        table_turns = self.build.full(-1, TensorType.of(self.op.type.lengths, I64))
        update_turns = self.build.position(type_of(self.op.updates).lengths, I64)
        own_turns = table_turns if self.position == 0 else update_turns
        last_turns = self.build.scatter("max", table_turns, update_turns, self.op.index_by_axis)
        is_last = self._at_destinations(last_turns) == own_turns
        return where(is_last, self._at_destinations(self.cotangent), 0)

    def of_product(self) -> Expr:
        """Give each contributor the cotangent times the product of the others."""
        # Zeros cannot be divided out of the product, so they are replaced by ones and counted apart.
        operands = [self.build.expr(self.op.table), self.build.expr(self.op.updates)]
        is_zero = [x == 0 for x in operands]
        nonzero = [where(zero, 1, x) for zero, x in zip(is_zero, operands, strict=True)]
        product = self.build.scatter("prod", nonzero[0].value, nonzero[1].value, self.op.index_by_axis)
        others = self._at_destinations(product) / nonzero[self.position]
        # The others have no zero among them if the only zero at the destination, if any, is this one.
        others_are_nonzero = self._count(*is_zero) == is_zero[self.position].cast(I64)
        return self._at_destinations(self.cotangent) * where(others_are_nonzero, others, 0)

    def of_extremum(self) -> Expr:
        """Divide the cotangent equally among the contributors that equal the max or the min."""
        result = self.op.result
        table_wins = self.build.expr(self.op.table) == result
        update_wins = self.build.expr(self.op.updates) == self.build.gather(result, self.op.index_by_axis)
        winners = self._count(table_wins, update_wins)
        # A result that is NaN equals no contributor, so the count may be 0.
        share = self._at_destinations(self.cotangent) / maximum(winners, 1).cast(self.op.type.dtype)
        own = self.build.expr(self.op.operands[self.position])
        return where(own == self._at_destinations(result), share, 0)

    def _at_destinations(self, x: SSAValue) -> Expr:
        """Read x, which has the result's shape, at the place where each element of the operand goes."""
        if self.position == 0:
            return self.build.expr(x)
        return self.build.expr(self.build.gather(x, self.op.index_by_axis))

    def _count(self, in_table: Expr, in_updates: Expr) -> Expr:
        """Count, at each destination of the operand, the contributors for which a condition holds."""
        counts = self.build.scatter_add(
            in_table.cast(I64).value, in_updates.cast(I64).value, self.op.index_by_axis
        )
        return self._at_destinations(counts)
