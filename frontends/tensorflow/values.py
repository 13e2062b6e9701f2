"""What flows along a TensorFlow graph's edges, beside tensors of numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from xdsl.ir import SSAValue

from ngraph.frontends.positional import PositionalBuilder, shape_of
from ngraph.support.dtypes import DType
from ngraph.support.lengths import Length


@dataclass(frozen=True)
class Resource:
    """A variable, a TensorArray or a stack. What it holds is in the scope's state."""

    name: str
    is_variable: bool = False
    is_reference: bool = False
    """Whether it stands for its value wherever one is wanted, as a TensorFlow 1 variable does."""
    primal: Resource | None = None
    """The TensorArray whose gradient it sums."""


@dataclass(frozen=True)
class Items:
    """A tensor list, or what a TensorArray or a stack holds. The items have one shape."""

    dtype: DType
    count: Length
    stacked: SSAValue | None = None
    """Along a first axis. None until their shape is known; an item that was never set is zeros."""
    grows: bool = False
    """Whether a write beyond the end lengthens it."""

    def holding(self, stacked: SSAValue) -> Items:
        return replace(self, count=shape_of(stacked)[0], stacked=stacked)

    def tensor(self, build: PositionalBuilder, shape: Sequence[Length]) -> SSAValue:
        """`shape` is an item's, in case none has told it yet."""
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
