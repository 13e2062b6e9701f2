"""Fuses attention into one flash attention kernel, whose matrix of scores is never written to memory.

    s[M, N] = f(sum q[M, K] * k[N, K])              kernel [M] {
    p[M, N] = softmax of s along N       becomes      w = softmax [N] { f(sum q[M, K] * k[N, K]) }
    y[M, D] = g(sum p[M, N] * v[N, D])                stage [D] { y[M, D] = g(sum w[N] * v[N, D]) }
                                                    }

The epilogue f holds any scale and mask. Keys and values of 16 bits are read as they are. The pass also sets
the kernel's schedule. The input and the output are at the layout level, after fusion.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr, LengthAttr, fresh_name
from ngraph.dialects.symbolic.lengths import Length, names, size_hint, variable
from ngraph.dialects.symbolic.ranges import Ranges, delinearize
from ngraph.support.dtypes import F32, HALVES
from ngraph.support.targets import Target, find_cpu
from ngraph.transforms.kernels.analysis.attention import FEW_QUERIES, Attention, SoftmaxKernel
from ngraph.transforms.kernels.analysis.axes import bound_names, non_unit_axes, unit_axes_at_zero
from ngraph.transforms.kernels.analysis.bijections import Bijection
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import MAX_TILE_ROWS, Contraction, Operand
from ngraph.transforms.kernels.builder import BodyBuilder
from ngraph.transforms.kernels.cpu.register_tiles import max_tile_rows
from ngraph.transforms.kernels.editing import detach_ops, drop_proven_guards, replace_axes, wrap_in_decode
from ngraph.transforms.kernels.fusion.inlining import Producer, clone_ops, fits_in_one_kernel
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

MIN_LENGTH = 8
"""The fewest keys and features that are worth fusing. Fewer leave lanes or tiles mostly idle."""
FEW_REGISTERS = 16
"""The number of vector registers up to which a register tile is always two vectors wide."""


class _Weights(NamedTuple):
    """The softmax behind a product's weights, and the kernel that computes its scores."""

    softmax: kernels.SoftmaxOp
    point: dict[str, Length]
    """The point of the softmax's kernel that gives the weights, in terms of the product's axes."""
    scores: Producer


@dataclass
class MakeFlashAttention(RewritePattern):
    """Fuse a product of softmax weights and values with the kernels for the softmax and the scores."""

    target: Target
    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        found = Contraction.match(op)
        # A kernel with `block` sizes is already scheduled, and a constant one runs only once.
        if found is None or found.dtype != F32 or found.group != 1 or op.block or op in self.constants:
            return
        for weighted_sum in (found, found.swapped()):
            weights = _match_weights(weighted_sum)
            # Constant weights are better computed ahead of the call.
            if weights is not None and weights.softmax.kernel not in self.constants:
                self._try_fuse(weighted_sum, weights, rewriter)
                return

    def _try_fuse(self, weighted_sum: Contraction, weights: _Weights, rewriter: PatternRewriter) -> None:
        """Replace the three kernels with one, if that one can be lowered.

        The rewrite is tried on a clone, since only the fused kernel shows which axes index which operands.
        """
        original = weighted_sum.stage.kernel
        lengths = non_unit_axes(original)
        groups = weighted_sum.axis_groups()
        # The rows index only the weights, and so include the queries. The columns run over the features of
        # the values.
        rows = {name: lengths[name] for name in groups.rows if name in lengths}
        features = {name: lengths[name] for name in groups.columns if name in lengths}
        batch_axes = {name: length for name, length in lengths.items() if name not in rows | features}
        keys_per_tile, queries_per_tile = self._register_tile()

        fused = rewriter.insert(original.clone())
        softmax = _inline_softmax(fused, weights, features, rewriter)
        softmax.rows = LengthAttr(keys_per_tile)
        row_axes = _ordered_rows(rows, fresh_name("query", bound_names(fused)))
        replace_axes(fused, batch_axes | row_axes, unit_axes_at_zero(original))
        for stage in fused.stages():
            _flatten(stage)
        drop_proven_guards(fused, rewriter)

        attention = Attention.match(fused)
        if attention is None or any(size_hint(length) < MIN_LENGTH for length in attention.lengths):
            rewriter.erase(fused)
            return

        # A task takes one vector of queries, at one point of the other axes.
        fused.vector = LengthAttr(queries_per_tile)
        fused.block = IndicesAttr((1,) * (len(fused.lengths) - 1) + (queries_per_tile,))
        rewriter.replace(original, [], fused.results)
        rewriter.erase(weights.softmax.kernel)
        rewriter.erase(weights.scores.kernel)
        for operand in (attention.scoring.left, attention.values):
            _inline_widening(operand, rewriter)

    def _register_tile(self) -> tuple[int, int]:
        """Return the numbers of keys and of queries in a register tile that fills most of the registers."""
        lanes = self.target.lanes(F32)
        # A tile has at most `MAX_TILE_ROWS` keys, so only a wider one can use more registers. It is widened
        # only if vectors are narrow, as on AArch64.
        has_many_narrow_registers = lanes < MAX_TILE_ROWS and self.target.vector_registers > FEW_REGISTERS
        vectors = 4 if has_many_narrow_registers else 2
        return max_tile_rows(vectors, self.target), vectors * lanes


def _match_weights(weighted_sum: Contraction) -> _Weights | None:
    """Return the softmax that gives a product its left operand, or None if it cannot be fused into that.

    Nothing else may use the weights or the scores, and the product must sum over each whole row.
    """
    read = weighted_sum.left.read
    kernel = read.tensor.owner
    consumer = read.kernel
    # The softmax must be in the reader's block, or fusing would move it into a loop or a branch.
    if not isinstance(kernel, kernels.KernelOp) or kernel.parent is not consumer.parent:
        return None
    found = SoftmaxKernel.match(kernel)
    if found is None or weighted_sum.left.root is not read or not read.tensor.has_one_use():
        return None
    bijection = Bijection.match(found.write, found.write.ranges())
    if bijection is None or len(weighted_sum.stage.lengths) != 1:
        return None

    ((summed_axis, term_count),) = weighted_sum.stage.axes.data
    point = bijection.invert(read.at.data)
    if point.pop(found.key_axis) != variable(summed_axis) or term_count != found.softmax.volume:
        return None
    if any(summed_axis in names(position) for position in point.values()):
        return None

    for tensor in kernel.inputs():
        scores = Producer.of_tensor(tensor)
        if scores is None or not Contraction.match(scores.kernel) or scores.sole_consumer() is not kernel:
            continue
        is_read_once = [each.parent_op() for each in scores.readers()] == [found.softmax]
        if is_read_once and fits_in_one_kernel(consumer, scores.kernel):
            return _Weights(found.softmax, point, scores)
    return None


def _ordered_rows(rows: dict[str, Length], spare_name: str) -> dict[str, Length]:
    """Order the axes that share the keys, with the queries last, and any group of heads before them.

    A few rows all count as a group, which takes one pass over the keys, so they get a query axis of length 1.
    """
    ordered = dict(sorted(rows.items(), key=lambda item: size_hint(item[1])))
    is_few = all(isinstance(length, int) and length <= FEW_QUERIES for length in rows.values())
    return ordered | {spare_name: 1} if is_few else ordered


def _inline_softmax(
    kernel: kernels.KernelOp, weights: _Weights, features: Ranges, rewriter: PatternRewriter
) -> kernels.SoftmaxOp:
    """Make the kernel for `weights * values` compute the weights itself, and return its new softmax op.

    The old body moves into a stage over `features`, which the caller must remove from the kernel's axes.
    """
    source = weights.softmax.kernel
    (weighted_sum,) = kernel.stages()
    (summed_axis,) = weighted_sum.lengths
    weights_read = next(read for read in kernel.reads() if read.tensor.owner is source)

    old_body = detach_ops(kernel.body.block)
    feature_loop = BodyBuilder(kernel.body.block).stage(features, serial=True)
    feature_loop.block.add_ops(old_body)
    feature_loop.end()
    first = kernel.body.block.first_op
    assert first is not None
    softmax = clone_ops(source, [weights.softmax], weights.point, before=first)[weights.softmax.result].owner
    assert isinstance(softmax, kernels.SoftmaxOp)
    rewriter.replace(weights_read, kernels.PickOp.of(softmax.result, variable(summed_axis)))
    weights.scores.inline([read for read in weights.scores.readers() if read.kernel is kernel], rewriter)
    return softmax


def _flatten(stage: kernels.StageOp) -> None:
    """Merge a stage's axes into one. A view of an operand may have split its features."""
    lengths = stage.lengths
    if len(lengths) > 1:
        flat_axis = next(iter(lengths))
        positions = delinearize(variable(flat_axis), list(lengths.values()))
        replace_axes(stage, {flat_axis: stage.volume}, dict(zip(lengths, positions, strict=True)))


def _inline_widening(operand: Operand, rewriter: PatternRewriter) -> None:
    """Read the keys or the values from the narrow tensor that they are cast from, if there is one."""
    producer = Producer.of_tensor(operand.read.tensor)
    if producer is None or operand.root is not operand.read or not producer.keeps_indices_small(operand.read):
        return
    match producer.computing_ops():
        case [kernels.ReadOp() as source, kernels.ApplyOp() as cast] if cast.function.data == "cast":
            if kernels.dtype_of(source.result) in HALVES:
                wrap_in_decode(operand.read, rewriter)
                producer.inline([operand.read], rewriter)
                producer.erase_if_unused(rewriter)


@dataclass(frozen=True)
class FuseAttention(Pass):
    """The `fuse-attention` pass."""

    name = "fuse-attention"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [MakeFlashAttention(find_cpu(self.target), Constants(module))], repeat=False)
