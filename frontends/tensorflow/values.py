"""What flows along a TensorFlow graph's edges, beside tensors of numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length
from ngraph.frontends.positional import Invalid, PositionalBuilder, shape_of
from ngraph.support.dtypes import DType

Vectors: TypeAlias = frozenset[tuple[Length, ...] | None]
"""Vectors of lengths. None stands for any other tensor."""
UNKNOWN: Vectors = frozenset([None])


@dataclass(frozen=True)
class Resource:
    """A variable, a TensorArray, a stack or an assertion. What it holds is in the scope's state."""

    name: str
    is_variable: bool = False
    is_reference: bool = False
    """Whether it stands for its value wherever one is wanted, as a TensorFlow 1 variable does."""
    primal: Resource | None = None
    """The TensorArray whose gradient it sums."""
    is_assertion: bool = False
    """Then it holds whether that has been true so far, and its name is the message."""


@dataclass(frozen=True)
class Items:
    """A tensor list, or what a TensorArray or a stack holds."""

    dtype: DType
    count: Length
    stacked: SSAValue | None = None
    """Along a first axis. None until their shape is known; an item that was never set is zeros."""
    grows: bool = False
    """Whether a write beyond the end lengthens it."""
    apart: tuple[SSAValue, ...] = ()
    """The items, if their shapes differ. Then they can only be used at fixed places, or joined."""
    vectors: Vectors = UNKNOWN
    """What its items may be. A loop's gradient takes shapes from a list, and needs to know them."""

    def holding(self, stacked: SSAValue, vectors: Vectors = UNKNOWN) -> Items:
        return replace(self, count=shape_of(stacked)[0], stacked=stacked, vectors=vectors)

    def zeros(self, build: PositionalBuilder) -> Items:
        def like(x: SSAValue) -> SSAValue:
            return build.full(shape_of(x), 0, self.dtype)

        stacked = self.stacked and like(self.stacked)
        return Items(self.dtype, self.count, stacked, self.grows, tuple(map(like, self.apart)))

    def tensor(self, build: PositionalBuilder, shape: Sequence[Length]) -> SSAValue:
        """`shape` is an item's, in case none has told it yet."""
        if self.apart:
            raise Invalid("here the items of a list must have one shape")
        return self.stacked or build.full([self.count, *shape], 0, self.dtype)


@dataclass(frozen=True)
class Opaque:
    """A constant, such as a message, that can be passed around but not computed with."""

    type: str


Value: TypeAlias = SSAValue | Resource | Items | Opaque


def described(value: Value) -> str:
    if isinstance(value, Opaque):
        return f"a tensor of {value.type}"
    return "a handle" if isinstance(value, Resource) else "a list" if isinstance(value, Items) else "a tensor"
