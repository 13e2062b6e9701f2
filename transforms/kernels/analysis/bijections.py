"""Matches the accesses that touch each element of a tensor exactly once, and inverts their index maps.

over [H:12, D:32], the access x[32*H + D] to 384 elements has the inverse  H = i floordiv 32, D = i mod 32
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import (
    Length,
    cached,
    is_symbol,
    names,
    product,
    size_hint,
    stride,
    variable,
)
from ngraph.dialects.symbolic.ranges import Ranges, delinearize, linearize


@dataclass(frozen=True)
class Bijection:
    """A one-to-one index map from the points of some iteration axes onto all the elements of a tensor."""

    ranges: Ranges
    axes_by_dimension: list[list[str]]
    """The iteration axes that make up the index of each of the tensor's dimensions, slowest first."""

    @staticmethod
    def match(access: kernels.AccessOp, ranges: Ranges) -> Bijection | None:
        """Return an access's index map over `ranges`, or None unless it is provably a bijection."""
        type = access.tensor.type
        # An outlined kernel accesses flat buffers, which have no shape to cover.
        if not isinstance(type, kernels.TensorType):
            return None
        axes_by_dimension = _axes_by_dimension(access.at.data, type.shape, tuple(ranges.items()))
        return None if axes_by_dimension is None else Bijection(ranges, axes_by_dimension)

    def invert(self, indices: Sequence[Length]) -> dict[str, Length]:
        """Return the value of each iteration axis at which the access touches the element at `indices`."""
        point: dict[str, Length] = dict.fromkeys(self.ranges, 0)
        for index, axes in zip(indices, self.axes_by_dimension, strict=True):
            if len(axes) == 1:
                point[axes[0]] = index
            else:
                point.update(zip(axes, delinearize(index, [self.ranges[name] for name in axes]), strict=True))
        return point


@cached
def _axes_by_dimension(
    indices: tuple[Length, ...], shape: tuple[Length, ...], axis_lengths: tuple[tuple[str, Length], ...]
) -> list[list[str]] | None:
    """Return the axes that make up each index, or None unless the indices are a bijection onto the shape."""
    ranges = dict(axis_lengths)
    axes_by_dimension = []
    for index, length in zip(indices, shape, strict=True):
        axes = [name for name in ranges if name in names(index) and not is_symbol(name)]
        # The index must count through its axes in mixed radix, so the largest stride is the slowest digit.
        axes.sort(key=lambda name: -size_hint(stride(index, name) or 0))
        extents = [ranges[name] for name in axes]
        row_major_index = linearize([variable(name) for name in axes], extents)
        if index != row_major_index or length != product(extents):
            return None
        axes_by_dimension.append(axes)
    used = [name for axes in axes_by_dimension for name in axes]
    skips_elements = len(set(used)) != len(used)  # An axis in two indices walks a diagonal.
    repeats_elements = any(ranges[name] != 1 for name in ranges if name not in used)
    return None if skips_elements or repeats_elements else axes_by_dimension
