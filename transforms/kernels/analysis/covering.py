"""Accesses that meet each element of a tensor exactly once, and so can be turned round."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, is_symbol, names, product, size_hint, stride, variable
from ngraph.dialects.symbolic.ranges import Ranges, delinearize, linearize


@dataclass(frozen=True)
class Cover:
    ranges: Ranges
    parts: list[list[str]]
    """For each axis of the tensor, the iteration axes that run through it, slowest first."""

    @staticmethod
    def match(access: kernels.AccessOp, ranges: Ranges) -> Cover | None:
        """If each point of the ranges gives another element, and none is left out."""
        if not isinstance(type := access.tensor.type, kernels.TensorType):
            return None
        parts = []
        for index, length in zip(access.at.data, type.shape, strict=True):
            axes = [name for name in ranges if name in names(index) and not is_symbol(name)]
            axes.sort(key=lambda name: -size_hint(stride(index, name) or 0))
            extents = [ranges[name] for name in axes]
            if index != linearize([variable(name) for name in axes], extents) or length != product(extents):
                return None
            parts.append(axes)
        used = [name for axes in parts for name in axes]
        if len(set(used)) != len(used) or any(ranges[name] != 1 for name in ranges if name not in used):
            return None
        return Cover(ranges, parts)

    def point(self, indices: Sequence[Length]) -> dict[str, Length]:
        """The values of the iteration axes at which the access meets an element."""
        values: dict[str, Length] = dict.fromkeys(self.ranges, 0)
        for index, axes in zip(indices, self.parts, strict=True):
            values |= zip(axes, delinearize(index, [self.ranges[name] for name in axes]), strict=True)
        return values
