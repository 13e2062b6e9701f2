"""The values on the edges of an imported graph: tensors, sequences of tensors, and absent optionals.

The IR has only tensors, so the other two exist only while importing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import Expr

_Other = TypeVar("_Other")


@dataclass(frozen=True)
class TensorSequence:
    """A sequence of tensors. Its length is known while importing, and each item has a shape of its own."""

    items: tuple[SSAValue, ...]


Value: TypeAlias = SSAValue | TensorSequence | None
"""A tensor, a sequence, or None for an optional that is absent."""
Nesting: TypeAlias = tuple[int | bool, ...]
"""The structure of a list of values: True for a tensor, False for None, and a length for a sequence."""


def flatten_values(values: Sequence[Value]) -> tuple[list[SSAValue], Nesting]:
    """Return all the tensors in some values, and the nesting from which the values can be rebuilt."""
    tensors: list[SSAValue] = []
    nesting: list[int | bool] = []
    for value in values:
        if value is None:
            nesting.append(False)
        elif isinstance(value, TensorSequence):
            tensors += value.items
            nesting.append(len(value.items))
        else:
            tensors.append(value)
            nesting.append(True)
    return tensors, tuple(nesting)


def unflatten_values(tensors: Iterator[SSAValue], nesting: Nesting) -> list[Value]:
    """Undo `flatten_values`. Tensors that the nesting does not account for stay in the iterator."""
    values: list[Value] = []
    for entry in nesting:
        if entry is False:
            values.append(None)
        elif entry is True:
            values.append(next(tensors))
        else:
            values.append(TensorSequence(tuple(next(tensors) for _ in range(entry))))
    return values


def unwrap_results(
    results: Expr | SSAValue | _Other | Sequence[Expr | SSAValue | _Other],
) -> list[SSAValue | _Other]:
    """Return a translation's one or several results as a list, with each `Expr` replaced by its value."""
    listed = results if isinstance(results, Sequence) else [results]
    return [result.value if isinstance(result, Expr) else result for result in listed]
