"""The ways in which a tensor can lie in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.symbolic.ranges import linearize
from ngraph.transforms.kernels.storage import relocate


class Layout(NamedTuple):
    order: tuple[int, ...]
    """The positions that the axes have now, outermost first."""
    blocked: int | None = None
    """An axis that stands there for whole blocks, whose elements come last of all."""
    block: int = 1

    @staticmethod
    def with_last(rank: int, last: Sequence[int]) -> Layout:
        return Layout((*(axis for axis in range(rank) if axis not in last), *last))

    def _arranged(self, parts: Sequence[Length], within_block: Length) -> list[Length]:
        outer = [parts[axis] // self.block if axis == self.blocked else parts[axis] for axis in self.order]
        return outer if self.blocked is None else [*outer, within_block]

    def indices(self, at: Sequence[Length]) -> list[Length]:
        return self._arranged(at, 0 if self.blocked is None else at[self.blocked] % self.block)

    def offset(self, access: kernels.AccessOp) -> Length:
        """What an access's would be."""
        return linearize(
            self.indices(access.at.data), self._arranged(kernels.type_of(access.tensor).shape, self.block)
        )

    def apply(self, tensor: SSAValue) -> None:
        old = kernels.type_of(tensor)
        names = [*(old.names[axis] for axis in self.order), fresh_name("lane", old.names)]
        new = kernels.TensorType.of(
            dict(zip(names, self._arranged(old.shape, self.block), strict=False)), old.dtype
        )
        if new != old:
            relocate(tensor, new, self.indices)
