"""Fuses attention into one flash attention kernel, whose matrix of scores is never written to memory.

    s[M, N] = f(sum q[M, K] * k[N, K])              kernel [M] {
    p[M, N] = softmax of s along N       becomes      w = softmax [N] { f(sum q[M, K] * k[N, K]) }
    y[M, D] = g(sum p[M, N] * v[N, D])                stage [D] { y[M, D] = g(sum w[N] * v[N, D]) }
                                                    }

The epilogue f holds any scale and mask. The queries M will run in vector lanes, so the pass also sets the
kernel's schedule. The input and the output are at the layout level, after fusion.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ArrayAttr, FusedLoc, ModuleOp, NoneAttr
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr, LengthAttr, fresh_name
from ngraph.dialects.symbolic.lengths import size_hint, substitute, variable
from ngraph.support.dtypes import F32
from ngraph.support.targets import Target, find_cpu
from ngraph.transforms.kernels.analysis.attention import Attention
from ngraph.transforms.kernels.analysis.axes import bound_names, non_unit_axes, unit_axes_at_zero
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import MAX_TILE_ROWS, Contraction
from ngraph.transforms.kernels.builder import BodyBuilder
from ngraph.transforms.kernels.cpu.register_tiles import max_tile_rows
from ngraph.transforms.kernels.cpu.softmax_matching import SoftmaxMatch, match_softmax
from ngraph.transforms.kernels.editing import detach_ops, drop_proven_guards, replace_axes
from ngraph.transforms.kernels.fusion.inlining import clone_ops, fits_in_one_kernel
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

MIN_LENGTH = 8
"""The fewest queries, keys and features that are worth fusing. Fewer leave lanes or tiles mostly idle."""
FEW_REGISTERS = 16
"""The number of vector registers up to which a register tile is always two vectors wide."""


@dataclass
class MakeFlashAttention(RewritePattern):
    """Fuse a product of softmax weights and values with the kernels for the softmax and the scores."""

    target: Target
    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        found = Contraction.match(op)
        # Only operands stored in f32 can be lowered. A kernel with `block` sizes is already scheduled, and a
        # constant one runs only once.
        if found is None or found.dtype != F32 or not found.is_plain or op.block or op in self.constants:
            return
        if len(found.stage.lengths) != 1:
            return
        (key_axis,) = found.stage.lengths
        for weighted_sum in (found, found.swapped()):
            weights = weighted_sum.left
            # Padded weights are not a plain softmax, and constant ones are better computed ahead of the call.
            if weights.bounds or weights.read.tensor in self.constants:
                continue
            softmax = match_softmax(weights.read, key_axis)
            if softmax is None or not fits_in_one_kernel(op, softmax.scores.kernel):
                continue
            if self._try_fuse(weighted_sum, softmax, rewriter):
                return

    def _try_fuse(self, weighted_sum: Contraction, softmax: SoftmaxMatch, rewriter: PatternRewriter) -> bool:
        """Replace the three kernels with one if that one can be lowered, and tell whether it could.

        The rewrite is tried on a clone, since only the fused kernel shows which axes index which operands.
        """
        original = weighted_sum.stage.kernel
        lengths = non_unit_axes(original)
        groups = weighted_sum.axis_groups()
        rows = [name for name in groups.rows if name in lengths]
        columns = [name for name in groups.columns if name in lengths]
        # The rows index only the weights, and so include the queries. The column runs over the features of
        # the values.
        if not rows or len(columns) != 1:
            return False
        (feature_axis,) = columns
        # The longest row axis holds the queries, or the last of those that tie.
        query_axis = max(reversed(rows), key=lambda name: size_hint(lengths[name]))
        batch_axes = [name for name in lengths if name not in (query_axis, feature_axis)]
        keys_per_tile, queries_per_tile = self._register_tile()

        fused = rewriter.insert(original.clone())
        softmax_op = _inline_softmax(fused, softmax, feature_axis, keys_per_tile, rewriter)
        fused_axes = {name: lengths[name] for name in (*batch_axes, query_axis)}
        replace_axes(fused, fused_axes, unit_axes_at_zero(original))
        drop_proven_guards(fused, rewriter)

        attention = Attention.match(fused)
        if attention is None or any(size_hint(length) < MIN_LENGTH for length in attention.lengths):
            rewriter.erase(fused)
            return False

        # A task takes one vector of queries, at one point of the batch axes.
        fused.vector = LengthAttr(queries_per_tile)
        fused.block = IndicesAttr((1,) * len(batch_axes) + (queries_per_tile,))
        # The new op stands for all the ops of the softmax kernel, so it takes all their source locations.
        locations = dict.fromkeys(op.location for op in softmax.kernel.body_ops())
        softmax_op.location = FusedLoc(ArrayAttr(locations), NoneAttr())
        rewriter.replace(original, [], fused.results)
        rewriter.erase(softmax.kernel)
        rewriter.erase(softmax.scores.kernel)
        return True

    def _register_tile(self) -> tuple[int, int]:
        """Return the numbers of keys and of queries in a register tile that fills most of the registers."""
        lanes = self.target.lanes(F32)
        # A tile has at most `MAX_TILE_ROWS` keys, so only a wider one can use more registers. It is widened
        # only if vectors are narrow, as on AArch64.
        has_many_narrow_registers = lanes < MAX_TILE_ROWS and self.target.vector_registers > FEW_REGISTERS
        vectors = 4 if has_many_narrow_registers else 2
        return max_tile_rows(vectors, self.target), vectors * lanes


def _inline_softmax(
    kernel: kernels.KernelOp,
    softmax: SoftmaxMatch,
    feature_axis: str,
    keys_per_tile: int,
    rewriter: PatternRewriter,
) -> kernels.SoftmaxOp:
    """Make the kernel for `weights * values` compute the weights itself, and return its new softmax op.

    The old body moves into a stage over `feature_axis`, which the caller must remove from the kernel's axes.
    """
    (weighted_sum,) = kernel.stages()
    ((summed_axis, key_count),) = weighted_sum.axes.data
    weights_read = next(read for read in kernel.reads() if read.tensor.owner is softmax.kernel)
    key_axis = fresh_name("key", bound_names(kernel))

    old_body = detach_ops(kernel.body.block)
    body = BodyBuilder(kernel.body.block)
    softmax_op = body.softmax({key_axis: key_count}, keys_per_tile, softmax.flags)
    feature_loop = body.stage({feature_axis: kernel.lengths[feature_axis]}, serial=True)
    feature_loop.block.add_ops(old_body)
    feature_loop.end()
    rewriter.replace(weights_read, kernels.PickOp.of(softmax_op.result, variable(summed_axis)))

    # The softmax's body computes one score. Its yield comes first, to give the clones a place to go.
    scores = softmax.scores
    score_indices = [substitute(index, {summed_axis: variable(key_axis)}) for index in softmax.score_indices]
    end = kernels.YieldOp.create()
    softmax_op.body.block.add_op(end)
    clones = clone_ops(scores.kernel, scores.computing_ops(), scores.point(score_indices), before=end)
    end.operands = [clones[scores.write.value]]
    return softmax_op


@dataclass(frozen=True)
class FuseAttention(Pass):
    """The `fuse-attention` pass."""

    name = "fuse-attention"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [MakeFlashAttention(find_cpu(self.target), Constants(module))], repeat=False)
