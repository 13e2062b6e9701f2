"""Helpers for a tensor's shape and axis names, and the two ways in which importing an op can fail."""

from collections.abc import Collection, Sequence
from typing import TypeAlias

from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import type_of
from ngraph.dialects.tensors import MAX_RANK
from ngraph.support.dtypes import DType

Integer: TypeAlias = Length | SSAValue
"""An integer of any sign: a constant or a symbolic expression where possible, and otherwise an i64 scalar."""

_MAX_PRINTED_AXES = 2 * MAX_RANK


class Invalid(VerifyException):
    """An error in the op being imported. The importer adds the op's location to the message."""


class NeedsSpecialization(Exception):
    """The error for an op that can be imported only once a dynamic length, or a tensor's values, are known.

    The model is then imported again for each value of the inputs that `unknown` depends on.
    """

    def __init__(self, message: str, unknown: Integer) -> None:
        super().__init__(message)
        self.unknown = unknown


def shape_of(x: SSAValue) -> tuple[Length, ...]:
    return type_of(x).shape


def names_of(x: SSAValue) -> tuple[str, ...]:
    return type_of(x).names


def dtype_of(x: SSAValue) -> DType:
    return type_of(x).dtype


def as_static(number: Integer) -> int:
    """Return a number that must be known while importing, such as one that decides a rank or an axis.

    A dynamic number raises `NeedsSpecialization`.
    """
    if isinstance(number, int):
        return number
    what = "a number that the model computes" if isinstance(number, SSAValue) else f"the length {number}"
    raise NeedsSpecialization(f"it needs to know {what}", number)


def normalize_axis(axis: int, rank: int) -> int:
    """Return the position of an axis counted from the front. A negative `axis` counts from the back."""
    if not -rank <= axis < rank:
        raise Invalid(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def fresh_names(count: int, taken: Collection[str] = ()) -> list[str]:
    """Return the first `count` of the names d0, d1, ... that are not taken."""
    candidates = (f"d{i}" for i in range(count + len(taken)))
    return [name for name in candidates if name not in taken][:count]


def fresh_axes(shape: Sequence[Length], taken: Collection[str] = ()) -> dict[str, Length]:
    """Return a mapping from a fresh name to each length of a shape."""
    return dict(zip(fresh_names(len(shape), taken), shape, strict=True))


def format_shape(shape: Sequence[Integer]) -> str:
    """Format a shape for an error message. A number that only the running program knows is shown as `?`."""
    parts = ["?" if isinstance(length, SSAValue) else str(length) for length in shape[:_MAX_PRINTED_AXES]]
    if len(shape) > _MAX_PRINTED_AXES:
        parts.append("...")
    return f"[{', '.join(parts)}]"
