"""The values on a TensorFlow graph's edges: tensors, lists of tensors, handles and opaque constants.

The IR has only tensors, so the others exist only while importing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length
from ngraph.frontends.positional import Invalid, PositionalBuilder, shape_of
from ngraph.support.dtypes import DType

PossibleValues: TypeAlias = frozenset[tuple[Length, ...] | None]
"""The values that a list's items may have. A tuple is a vector of lengths, and None is any other tensor."""
ANY_VALUE: PossibleValues = frozenset([None])
NO_VALUES: PossibleValues = frozenset()


@dataclass(frozen=True)
class Resource:
    """A handle to mutable state: a variable, a TensorArray, a stack or an assertion.

    The handle never changes. What it holds at each point is in `Scope.state`.
    """

    name: str
    is_variable: bool = False
    is_reference: bool = False
    """Whether the handle stands for its value wherever one is wanted, as a TensorFlow 1 variable does."""
    primal: Resource | None = None
    """The TensorArray whose gradient this one accumulates, or None if it is no gradient."""
    is_assertion: bool = False
    """Whether the resource is a bool that says if an Assert has held so far. Its name is then the message."""


@dataclass(frozen=True)
class TensorList:
    """An immutable list of tensors: a TensorList, or the content of a TensorArray or a stack.

    The items are in `stacked` if they have one shape, and in `apart` if they do not. Until their shape is
    known, both are empty. An item that was never set is zeros.
    """

    dtype: DType
    count: Length
    stacked: SSAValue | None = None
    """The items as one tensor, along its first axis."""
    can_grow: bool = False
    """Whether a write beyond the end lengthens the list."""
    apart: tuple[SSAValue, ...] = ()
    """The items as separate tensors. They can be used only at constant indices, or be concatenated."""
    possible_values: PossibleValues = ANY_VALUE
    """The values that have been pushed, as far as they are known.

    A loop pushes its tensors' shapes for its gradient, which must pop them as symbolic lengths.
    """

    def holding(self, stacked: SSAValue, possible_values: PossibleValues = ANY_VALUE) -> TensorList:
        """Return a list like this one, whose items are the slices of a tensor along its first axis."""
        return replace(self, count=shape_of(stacked)[0], stacked=stacked, possible_values=possible_values)

    def zeros_like(self, build: PositionalBuilder) -> TensorList:
        """Return a list of zeros, with the same count and shapes as this one."""

        def zeros(x: SSAValue) -> SSAValue:
            return build.full(shape_of(x), 0, self.dtype)

        stacked = None if self.stacked is None else zeros(self.stacked)
        apart = tuple(zeros(x) for x in self.apart)
        return TensorList(self.dtype, self.count, stacked, self.can_grow, apart)

    def stacked_or_zeros(self, build: PositionalBuilder, item_shape: Sequence[Length]) -> SSAValue:
        """Return the items as one tensor. If their shape is not known yet, they are zeros of `item_shape`."""
        if self.apart:
            raise Invalid("here the items of a list must have one shape")
        if self.stacked is None:
            return build.full([self.count, *item_shape], 0, self.dtype)
        return self.stacked


@dataclass(frozen=True)
class Opaque:
    """A constant, such as a string, that can be passed around but not computed with."""

    type: str
    """TensorFlow's name for its element type."""


Value: TypeAlias = SSAValue | Resource | TensorList | Opaque


def describe_kind(value: Value) -> str:
    """Return the words for a value's kind in an error message, such as "a list"."""
    if isinstance(value, Opaque):
        return f"a tensor of {value.type}"
    if isinstance(value, Resource):
        return "a handle"
    if isinstance(value, TensorList):
        return "a list"
    return "a tensor"
