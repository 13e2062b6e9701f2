"""Ops that pick each element from one of several places."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import NameAttr, NamesAttr
from ngraph.dialects.scalars import common_dtype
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
from ngraph.support.dtypes import ANY, INTEGERS
from ngraph.support.lengths import Length


@irdl_op_definition
class ConcatOp(AxesOp):
    """`axes.concat %a, %b along C`. The operands have the same axes, in any order."""

    name = "axes.concat"
    inputs = var_operand_def(TensorType)
    along = prop_def(NameAttr)
    assembly_format = tensor_syntax("%inputs `along` $along")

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


def out_of_range(axis: str, length: Length) -> str:
    return f"an index is out of range for axis '{axis}', whose length is {length}"


@irdl_op_definition
class GatherOp(AxesOp):
    """`axes.gather %table at %ids along [V]`: one index tensor for each listed axis.

    The result has the other axes of the table and those of the indices, matched by name. A negative
    index counts from the end, and one that is out of range fails the call.
    """

    name = "axes.gather"
    table = operand_def(TensorType)
    indices = var_operand_def(TensorType)
    along = prop_def(NamesAttr)
    assembly_format = tensor_syntax("%table `at` %indices `along` $along")

    @property
    def matched_types(self) -> list[TensorType]:
        table = type_of(self.table)
        return [
            *map(type_of, self.indices),
            TensorType.of(without(table.lengths, self.along.data), table.dtype),
        ]

    def infer(self) -> TensorType:
        check_axes(self.along.data, type_of(self.table))
        if len(self.indices) != len(self.along.data):
            raise VerifyException(f"has {len(self.indices)} index tensors for {len(self.along.data)} axes")
        for index in self.indices:
            common_dtype([type_of(index).dtype], INTEGERS)
        return TensorType.of(union(self.matched_types), type_of(self.table).dtype)

    def requirements(self) -> Iterator[Requirement]:
        return agreement(self.matched_types)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        table, *indices = inputs
        chosen = dict(zip(self.along.data, indices, strict=True))
        positions = [
            (chosen[name] if name in chosen else Named(np.arange(length), (name,))).aligned(self.type.names)
            for name, length in zip(table.names, table.values.shape, strict=True)
        ]
        positions = list(np.broadcast_arrays(*positions))
        for (name, declared), length, position in zip(
            type_of(self.table).data.axes, table.values.shape, positions, strict=True
        ):
            if np.any((position < -length) | (position >= length)):
                raise IndexError(out_of_range(name, declared))
        return Named(np.asarray(table.values[tuple(positions)]), self.type.names)
