"""Ops that pick each element from one of several places, or add it to one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import NameAttr, NamesAttr
from ngraph.dialects.scalars import FUNCTIONS, REDUCTIONS, Reduction, ValueFailure, common_dtype
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes.base import (
    AxesOp,
    Named,
    Requirement,
    TensorType,
    agreement,
    check_axes,
    tensor_syntax,
    type_of,
    union,
    without,
)
from ngraph.support.dtypes import ANY, I64, INTEGERS, Array, kind_of

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder

MAX_PIECES = 64
"""A wider concat is built as a tree. Whoever looks at one of its pieces then walks only so many others."""


@irdl_op_definition
class ConcatOp(AxesOp):
    """`axes.concat %a, %b along C`. The operands have the same axes, in any order."""

    name = "axes.concat"
    inputs = var_operand_def(TensorType)
    along = prop_def(NameAttr)
    assembly_format = tensor_syntax("%inputs `along` $along")
    ONLY_MOVES: ClassVar[bool] = True

    def infer(self) -> TensorType:
        types, along = self.input_types, self.along.data
        if not types:
            raise VerifyException("needs at least one operand")
        check_axes([along], types[0])
        for type in types:
            if set(type.names) != set(types[0].names):
                raise VerifyException(f"{types[0].brief()} and {type.brief()} do not have the same axes")
        lengths = union(types) | {along: sum(type.lengths[along] for type in types)}
        return TensorType.of(lengths, common_dtype([type.dtype for type in types], ANY))

    def requirements(self) -> Iterator[Requirement]:
        return agreement(self.input_types, but=[self.along.data])

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        names = self.type.names
        return Named(np.concatenate([x.aligned(names) for x in inputs], names.index(self.along.data)), names)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        lengths = [type.lengths[self.along.data] for type in self.input_types]
        return build.slice(cotangent, self.along.data, sum(lengths[:position]), lengths[position])


def out_of_range(axis: str, length: Length) -> str:
    return f"an index is out of range for axis '{axis}', whose length is {length}"


class IndexedOp(AxesOp):
    """Its first operand is a table, and its last ones are index tensors, one for each listed axis.

    A negative index counts from the end, and one that is out of range fails the call.
    """

    along = prop_def(NamesAttr)

    @property
    def can_fail(self) -> bool:
        return True

    @property
    def chosen(self) -> dict[str, SSAValue]:
        return dict(
            zip(self.along.data, self.operands[len(self.operands) - len(self.along.data) :], strict=True)
        )

    @property
    def matched_types(self) -> list[TensorType]:
        """The indices, and the table's other axes. These match by name."""
        table = self.input_types[0]
        return [
            *map(type_of, self.chosen.values()),
            TensorType.of(without(table.lengths, self.along.data), table.dtype),
        ]

    def check_indices(self, indices: Sequence[SSAValue]) -> None:
        check_axes(self.along.data, self.input_types[0])
        if len(indices) != len(self.along.data):
            raise VerifyException(f"needs one index tensor for each of the axes {self.along.spelling()}")
        for index in indices:
            common_dtype([type_of(index).dtype], INTEGERS)

    def positions(self, table: Named, indices: Sequence[Named], names: Sequence[str]) -> tuple[Array, ...]:
        """NumPy's index into the table for each point of the axes `names`."""
        chosen = dict(zip(self.along.data, indices, strict=True))
        positions = np.broadcast_arrays(
            *(
                (chosen[name] if name in chosen else Named(np.arange(length), (name,))).aligned(names)
                for name, length in zip(table.names, table.values.shape, strict=True)
            )
        )
        for axis, length, position in zip(
            self.input_types[0].data.axes, table.values.shape, positions, strict=True
        ):
            if np.any((position < -length) | (position >= length)):
                raise ValueFailure(out_of_range(*axis))
        return tuple(positions)


@irdl_op_definition
class GatherOp(IndexedOp):
    """`axes.gather %table at %ids along [V]`. The result has the table's other axes and the indices'."""

    name = "axes.gather"
    table = operand_def(TensorType)
    indices = var_operand_def(TensorType)
    assembly_format = tensor_syntax("%table `at` %indices `along` $along")
    ONLY_MOVES: ClassVar[bool] = True

    def infer(self) -> TensorType:
        self.check_indices(self.indices)
        return TensorType.of(union(self.matched_types), type_of(self.table).dtype)

    def requirements(self) -> Iterator[Requirement]:
        return agreement(self.matched_types)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        table, *indices = inputs
        return Named(
            np.asarray(table.values[self.positions(table, indices, self.type.names)]), self.type.names
        )

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return build.scatter_add(build.full(0, type_of(self.table)), cotangent, self.chosen)


class ScatteringOp(IndexedOp):
    """The table, with each update combined into the place that a gather would read it from, in order."""

    table = operand_def(TensorType)
    updates = operand_def(TensorType)
    indices = var_operand_def(TensorType)

    @property
    def reduction(self) -> Reduction | None:
        """None if an update replaces what is there."""
        raise NotImplementedError

    def infer(self) -> TensorType:
        self.check_indices(self.indices)
        table, updates = type_of(self.table), type_of(self.updates)
        kinds = FUNCTIONS[self.reduction.function].kinds if self.reduction else ANY
        expected = TensorType.of(union(self.matched_types), common_dtype([table.dtype, updates.dtype], kinds))
        if set(updates.names) != set(expected.names):
            raise VerifyException(
                f"the updates must have the axes of {expected.brief()}, but are {updates.brief()}"
            )
        return table

    def requirements(self) -> Iterator[Requirement]:
        return agreement([type_of(self.updates), *self.matched_types])

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        table, updates, *indices = inputs
        totals = table.values.astype(np.float64 if kind_of(self.type.dtype) == "f" else self.type.dtype)
        places, values = self.positions(table, indices, updates.names), updates.values.astype(totals.dtype)
        if self.reduction:
            self.reduction.ufunc.at(totals, places, values)
        else:  # Flat, since only then does NumPy keep the last of several in row-major order.
            totals[tuple(np.broadcast_to(place, values.shape).ravel() for place in places)] = values.ravel()
        return Named(totals, table.names)


@irdl_op_definition
class ScatterAddOp(ScatteringOp):
    """`axes.scatter_add %updates onto %table at %ids along [V]`: a gather's transpose."""

    name = "axes.scatter_add"
    assembly_format = tensor_syntax("%updates `onto` %table `at` %indices `along` $along")

    @property
    def reduction(self) -> Reduction:
        return REDUCTIONS["sum"]

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return cotangent if position == 0 else build.gather(cotangent, self.chosen)


@irdl_op_definition
class ScatterOp(ScatteringOp):
    """`axes.scatter max %updates onto %table at %ids along [V]`, and likewise min, prod and last.

    The last of several updates is the last in the row-major order of their type.
    """

    name = "axes.scatter"
    kind = prop_def(NameAttr)
    assembly_format = tensor_syntax("$kind %updates `onto` %table `at` %indices `along` $along")

    @property
    def reduction(self) -> Reduction | None:
        if self.kind.data not in ("last", "prod", "max", "min"):
            raise VerifyException(f"'{self.kind.data}' is not a scatter; choose from last, prod, max, min")
        return REDUCTIONS.get(self.kind.data)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        f, kind, own = build.apply, self.kind.data, self.operands[position]

        def seen(x: SSAValue) -> SSAValue:
            """What this operand's elements find at their places in a tensor like the table."""
            return build.gather(x, self.chosen) if position else x

        def count(table: SSAValue, updates: SSAValue) -> SSAValue:
            return seen(build.scatter_add(build.cast(table, I64), build.cast(updates, I64), self.chosen))

        if kind == "last":
            nobody = build.full(-1, TensorType.of(self.type.lengths, I64))
            turns = build.position(type_of(self.updates).lengths, I64)
            winners = seen(build.scatter("max", nobody, turns, self.chosen))
            return f("where", f("equal", winners, turns if position else nobody), seen(cotangent), 0)
        if kind == "prod":  # Zeros are counted apart, since they cannot be divided out.
            zeros = [f("equal", x, 0) for x in (self.table, self.updates)]
            table, updates = nonzero = [
                f("where", z, 1, x) for z, x in zip(zeros, self.operands, strict=False)
            ]
            others = f("div", seen(build.scatter(kind, table, updates, self.chosen)), nonzero[position])
            is_clear = f("equal", count(*zeros), build.cast(zeros[position], I64))
            return f("mul", seen(cotangent), f("where", is_clear, others, 0))
        ties = count(
            f("equal", self.table, self.result),
            f("equal", self.updates, build.gather(self.result, self.chosen)),
        )
        share = f("div", seen(cotangent), build.cast(f("max", ties, 1), self.type.dtype))
        return f("where", f("equal", own, seen(self.result)), share, 0)
