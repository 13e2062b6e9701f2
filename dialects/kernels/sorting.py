"""The op by which a CPU's kernel sorts."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import i64
from xdsl.irdl import prop_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import LengthAttr
from ngraph.dialects.kernels.accesses import WriteOp
from ngraph.dialects.kernels.body import BodyOp, Loop, ops_within, yielded
from ngraph.dialects.symbolic.lengths import Length, ceildiv, maximum, minimum
from ngraph.support.third_party.xdsl_ops import op_definition

MAX_UNIT = 16
"""The most values that are sorted within one vector."""
CANDIDATES_PER_KEPT = 4
"""How many times as many values as are kept may gather before they are sorted again."""


def sorting_unit(length: Length) -> int:
    """Return the width of the vectors in which some values are sorted."""
    return min(1 << max(length - 1, 1).bit_length(), MAX_UNIT) if isinstance(length, int) else MAX_UNIT


def sorting_room(length: Length, kept: Length) -> Length:
    """Return the positions that a sort writes, in order to keep the lowest few of some values."""
    unit = sorting_unit(length)
    if isinstance(length, int) and length <= unit:
        return unit
    candidates = minimum(length, maximum(CANDIDATES_PER_KEPT * kept, 2 * unit))
    return (ceildiv(candidates, unit) + 1) * unit


@op_definition
class SortOp(Loop, BodyOp):
    """A loop whose body ends by writing an i64, but which leaves the values that it writes in rising order.

    Example: `kernels.sort [K:8400] keep 300 { ... kernels.write %key to %out[N, K] kernels.yield }`

    Only the first `keep` positions get a result. The others, up to `sorting_room`, are its working memory.
    """

    name = "kernels.sort"
    keep = prop_def(LengthAttr)
    assembly_format = "$axes (`vector` $vector^)? `keep` $keep $body attr-dict"

    @property
    def write(self) -> WriteOp:
        """The write that ends the body. Reading it verifies that there is one."""
        match [op for op in ops_within(self) if isinstance(op, WriteOp)]:
            case [write] if write.next_op is self.body.block.last_op and write.value.type == i64:
                return write
        raise VerifyException("its body must end with its only write, which is of an i64")

    def indices(self) -> Sequence[Length]:
        return [self.keep.data]

    def map_indices(self, change: Callable[[Length], Length]) -> None:
        self.keep = LengthAttr(change(self.keep.data))

    def check(self) -> None:
        self.check_axes(self.ranges())
        yielded(self)
        _ = self.write
        if self.vector or len(self.lengths) != 1 or self.parent_op() is not self.kernel or self.kernel.vector:
            raise VerifyException("needs one axis, and must stand directly in a kernel that has no vector")
