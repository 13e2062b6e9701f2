"""What flows along a graph's edges, as an importer holds it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from xdsl.ir import SSAValue


@dataclass(frozen=True)
class Tensors:
    """A sequence. Its length is known while importing, and each item has a shape of its own."""

    items: tuple[SSAValue, ...]


Value: TypeAlias = SSAValue | Tensors | None
"""An optional is what it holds, or None."""
Nesting: TypeAlias = tuple[int | bool, ...]


def flattened(values: Sequence[Value]) -> tuple[list[SSAValue], Nesting]:
    """The tensors, and for each value the length of a sequence, or whether there is a tensor."""
    tensors = [x for v in values if v is not None for x in (v.items if isinstance(v, Tensors) else [v])]
    return tensors, tuple(len(v.items) if isinstance(v, Tensors) else v is not None for v in values)


def nested(tensors: Iterator[SSAValue], nesting: Nesting) -> list[Value]:
    return [
        next(tensors)
        if n is True
        else None
        if n is False
        else Tensors(tuple(next(tensors) for _ in range(n)))
        for n in nesting
    ]
