"""Layouts, which say how a tensor lies in memory, and queries about how an access uses its dimensions.

In this package a *dimension* is an axis of a tensor, given by its position, and an *axis* is an iteration
axis of a kernel, given by its name.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.symbolic.lengths import Length, names, stride, terms, variable
from ngraph.dialects.symbolic.ranges import bounds, linearize
from ngraph.transforms.kernels.storage import relocate


class Layout(NamedTuple):
    """A rearrangement of a tensor's present dimensions: a permutation, with perhaps one dimension blocked.

    For <F:256, H:64>, `Layout((1, 0))` gives <H:64, F:256>, and with `blocked=1, block=16` it gives
    <H:4, F:256, lane:16>.
    """

    order: tuple[int, ...]
    """The present positions of the dimensions, in their new order, outermost first."""
    blocked: int | None = None
    """The dimension that is cut into blocks. It counts blocks, and a new last one runs within a block."""
    block: int = 1
    """The elements in each block. It must divide the blocked dimension's length."""

    @staticmethod
    def current(access: kernels.AccessOp) -> Layout:
        """Return the layout that leaves an access's tensor as it is."""
        return Layout(tuple(range(len(access.at.data))))

    @staticmethod
    def with_last(rank: int, last: Sequence[int]) -> Layout:
        """Return the layout that moves some dimensions innermost, and keeps the order of the others."""
        others = [dimension for dimension in range(rank) if dimension not in last]
        return Layout((*others, *last))

    def indices(self, at: Sequence[Length]) -> list[Length]:
        """Return the indices in this layout of the element that is now at `at`."""
        if self.blocked is None:
            return self._permute(at)
        return [*self._permute(at), at[self.blocked] % self.block]

    def shape(self, present: Sequence[Length]) -> list[Length]:
        """Return the shape in this layout of a tensor that now has the shape `present`."""
        if self.blocked is None:
            return self._permute(present)
        return [*self._permute(present), self.block]

    def _permute(self, values: Sequence[Length]) -> list[Length]:
        """Reorder one index or length for each dimension, and count the blocked one in blocks."""
        return [values[i] // self.block if i == self.blocked else values[i] for i in self.order]

    def offset(self, access: kernels.AccessOp) -> Length:
        """Return the offset that an access would have if its tensor had this layout."""
        return linearize(self.indices(access.at.data), self.shape(kernels.type_of(access.tensor).shape))

    def apply(self, tensor: SSAValue) -> None:
        """Give a tensor this layout, in its type and in all its accesses."""
        old_type = kernels.type_of(tensor)
        new_names = [old_type.names[dimension] for dimension in self.order]
        if self.blocked is not None:
            new_names.append(fresh_name("lane", old_type.names))
        lengths = dict(zip(new_names, self.shape(old_type.shape), strict=True))
        new_type = kernels.TensorType.of(lengths, old_type.dtype)
        if new_type != old_type:
            relocate(tensor, new_type, self.indices)


def dimensions_using(access: kernels.AccessOp, axes: Collection[str]) -> list[int]:
    """Return the dimensions of an access's tensor whose indices depend on any of some axes."""
    return [dimension for dimension, index in enumerate(access.at.data) if not names(index).isdisjoint(axes)]


def dimension_walked_by(access: kernels.AccessOp, axis: str) -> int | None:
    """Return the dimension that an axis steps through by ones, or None unless it moves just that one."""
    dimensions = dimensions_using(access, [axis])
    if len(dimensions) != 1:
        return None
    index = access.at.data[dimensions[0]]
    # The channels of a group each read that group's inputs, which on average is a step of one as well.
    grouped = [
        (atoms[0].args, step) for atoms, step in terms(index) if atoms and atoms[0].function == "floordiv"
    ]
    walks_groups = any(args == (variable(axis), step) for args, step in grouped)
    return dimensions[0] if stride(index, axis) == 1 or walks_groups else None


def is_in_lookup(access: kernels.AccessOp) -> bool:
    return any(isinstance(scope, kernels.LookupOp) for scope in access.scopes())


class Span(NamedTuple):
    """A run of consecutive positions along one dimension."""

    start: int
    length: Length


def accessed_spans(access: kernels.AccessOp) -> list[Span]:
    """Return the part of each dimension that an access can touch, which may be only a piece of a concat."""
    spans = []
    for index, length in zip(access.at.data, kernels.type_of(access.tensor).shape, strict=True):
        span = Span(0, length)
        match bounds(index, access.ranges()), length:
            case (int(lowest), int(highest)), int(static_length):
                start = max(lowest, 0)
                stop = min(highest + 1, static_length)
                if start < stop:
                    span = Span(start, stop - start)
        spans.append(span)
    return spans
