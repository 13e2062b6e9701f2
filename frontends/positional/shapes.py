"""A tensor's axes by position, and the two ways in which importing an op can fail."""

from collections.abc import Collection, Sequence
from typing import TypeAlias

from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import type_of
from ngraph.dialects.tensors import MAX_RANK
from ngraph.support.dtypes import DType

Integer: TypeAlias = Length | SSAValue
"""A number of any sign: an expression in lengths where that can be told, and otherwise an i64 scalar."""


class Invalid(VerifyException):
    """What is wrong with the op being imported. The importer adds its place."""


class Undecided(Exception):
    """The op can be imported only once a length, or a tensor's values, are fixed."""

    def __init__(self, message: str, unknown: Integer) -> None:
        super().__init__(message)
        self.unknown = unknown


def shape_of(x: SSAValue) -> tuple[Length, ...]:
    return type_of(x).shape


def names_of(x: SSAValue) -> tuple[str, ...]:
    return type_of(x).names


def dtype_of(x: SSAValue) -> DType:
    return type_of(x).dtype


def fixed(number: Integer) -> int:
    """For what decides a rank or a choice of axes. It has the model compiled for each of its values."""
    if not isinstance(number, int):
        what = "a number that the model computes" if isinstance(number, SSAValue) else f"the length {number}"
        raise Undecided(f"it needs to know {what}", number)
    return number


def position(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Invalid(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def fresh_names(count: int, taken: Collection[str] = ()) -> list[str]:
    return [name for name in (f"d{i}" for i in range(count + len(taken))) if name not in taken][:count]


def fresh_axes(shape: Sequence[Length], taken: Collection[str] = ()) -> dict[str, Length]:
    """The lengths by new names."""
    return dict(zip(fresh_names(len(shape), taken), shape, strict=True))


def shown(shape: Sequence[Integer]) -> str:
    first = ["?" if isinstance(length, SSAValue) else str(length) for length in shape[: 2 * MAX_RANK]]
    return f"[{', '.join(first)}{', ...' * (len(shape) > len(first))}]"
