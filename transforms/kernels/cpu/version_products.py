"""Gives a product of dynamic size further versions, for calls that are too thin to fill a register tile.

    kernel [M:?, N:?]     becomes     kernel [M:1, N:?]           when ?M is 1
                                      kernel [M:?, N:1]           when ?N is 1
                                      kernel [M:?, N:min(?N, 16)] when ?N fits in a vector
                                      kernel [M:?, N:?]           otherwise

All write one joined tensor, and just one of them runs. Later passes schedule each for its own shape, so a
matrix times a vector is neither packed nor padded. A constant operand needs none of this, since it is packed
ahead of the call. The input and the output are at the layout level, before `tile`.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import LengthAttr
from ngraph.dialects.symbolic.lengths import Length, as_variable, minimum
from ngraph.support.targets import Target, find_cpu
from ngraph.support.third_party.xdsl_ops import clone_op
from ngraph.transforms.kernels.analysis.axes import non_unit_axes
from ngraph.transforms.kernels.analysis.constants import Constants, is_loop_invariant
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


@dataclass
class VersionProduct(RewritePattern):
    """Replace a product of two computed matrices with a version for each range of its dynamic lengths."""

    target: Target
    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        contraction = Contraction.match(op)
        if contraction is None or len(op.results) != 1 or op.block or op.when or not contraction.is_plain:
            return
        reads = contraction.left.read, contraction.right.read
        if any(read.tensor in self.constants or is_loop_invariant(read) for read in reads):
            return
        if contraction.has_windows or contraction.swapped().has_windows:
            return

        _, rows, columns = contraction.axis_groups()
        row, column = (_lone_dynamic_axis(op, axes) for axes in (rows, columns))
        lanes = self.target.lanes(contraction.dtype)
        limits = [(axis, limit) for axis, limit in [(row, 1), (column, 1), (column, lanes)] if axis]
        if not limits:
            return

        # A kernel runs when its slack is not negative, so `min` is "and", and `-1 - slack` is "not".
        versions = []
        is_unserved: Length = 0
        for axis, limit in limits:
            length = op.lengths[axis]
            fits = minimum(length - 1, limit - length)
            version = clone_op(op, {})
            version.set_axes(op.lengths | {axis: 1 if limit == 1 else minimum(length, limit)})
            version.when = LengthAttr(minimum(is_unserved, fits))
            versions.append(version)
            is_unserved = minimum(is_unserved, -1 - fits)
        versions.append(clone_op(op, {}))
        versions[-1].when = LengthAttr(is_unserved)
        rewriter.replace(op, [*versions, kernels.JoinOp.of([each.results[0] for each in versions])])


def _lone_dynamic_axis(kernel: kernels.KernelOp, axes: list[str]) -> str | None:
    """Return the only one of some axes that is not of length 1, if its length is a dynamic dimension."""
    lengths = non_unit_axes(kernel)
    match [name for name in axes if name in lengths]:
        case [name] if as_variable(lengths[name]):
            return name
    return None


@dataclass(frozen=True)
class VersionProducts(Pass):
    """The `version-products` pass."""

    name = "version-products"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [VersionProduct(find_cpu(self.target), Constants(module))], repeat=False)
