"""Replacing a slice of a tensor. Where the tensor is a variable, that happens in place."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import operand_def, prop_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import IndicesAttr, NamesAttr
from ngraph.dialects.scalars import common_dtype
from ngraph.dialects.symbolic.lengths import Length, evaluate
from ngraph.dialects.tensor_axes.base import (
    AxesOp,
    Named,
    Requirement,
    TensorType,
    check_axes,
    matching_lengths,
    tensor_syntax,
    type_of,
)
from ngraph.dialects.tensor_axes.views import slice_requirements
from ngraph.support.dtypes import ANY
from ngraph.support.third_party.xdsl_ops import op_definition

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


@op_definition
class UpdateSliceOp(AxesOp):
    """A tensor in which a slice has been replaced by another tensor, with the same axes.

    Example: `axes.update_slice %rows into %cache along [T] from [?past] step [1]`

    The lengths of the new part give the slice's. Each step is a number other than 0.
    """

    name = "axes.update_slice"
    x = operand_def(TensorType)
    part = operand_def(TensorType)
    along = prop_def(NamesAttr)
    starts = prop_def(IndicesAttr)
    steps = prop_def(IndicesAttr)
    assembly_format = tensor_syntax("%part `into` %x `along` $along `from` $starts `step` $steps")
    ONLY_MOVES: ClassVar[bool] = True

    @property
    def slices(self) -> dict[str, tuple[Length, Length]]:
        """The start and the step along each axis that is sliced."""
        pairs = zip(self.starts.data, self.steps.data, strict=True)
        return dict(zip(self.along.data, pairs, strict=True))

    def infer(self) -> TensorType:
        whole, part = self.input_types
        check_axes(self.along.data, whole)
        if set(whole.names) != set(part.names):
            raise VerifyException(f"{whole.brief()} and {part.brief()} do not have the same axes")
        if not len(self.along.data) == len(self.starts.data) == len(self.steps.data):
            raise VerifyException("needs one start and one step for each axis")
        if not all(isinstance(step, int) and step != 0 for step in self.steps.data):
            raise VerifyException("each step must be a number other than 0")
        common_dtype([whole.dtype, part.dtype], ANY)
        return whole

    def requirements(self) -> Iterator[Requirement]:
        whole, part = self.input_types
        yield from matching_lengths([whole, part], ignoring=self.along.data)
        for name, (start, step) in self.slices.items():
            yield from slice_requirements(name, whole.lengths[name], start, part.lengths[name], step)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        whole, part = inputs
        new = part.aligned(whole.names)
        positions = []
        for name, count in zip(whole.names, new.shape, strict=True):
            start, step = (evaluate(n, lengths) for n in self.slices.get(name, (0, 1)))
            positions.append(start + step * np.arange(count))
        updated = whole.values.copy()
        updated[np.ix_(*positions)] = new
        return Named(updated, whole.names)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        part = type_of(self.part)
        if position == 0:
            return build.update_slice(cotangent, build.full(0, part), self.slices)
        for name, (start, step) in self.slices.items():
            cotangent = build.slice(cotangent, name, start, part.lengths[name], step)
        return cotangent
