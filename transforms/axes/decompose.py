"""Expands composite ops into the primitives that have a lowering to kernels. Axes level in and out.

                                              %max = axes.reduce max %x over [K]
    %y = axes.softmax %x over [K]   becomes   %e = axes.exp (%x - %max)
                                              %sum = axes.reduce sum %e over [K]
                                              %y = %e * (1 / %sum)

On a CPU, attention stays whole if it may become one kernel.

It also legalizes element types. Arithmetic on 16-bit floats is done in f32, except in a GPU's dots and
convolutions. Long scatter-adds are accumulated in f64, and storage types such as 8-bit floats become u8.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import Rewriter

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import NameAttr
from ngraph.dialects.functions import functions
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import halves
from ngraph.dialects.walking import ops_of
from ngraph.support.dtypes import F32, F64, NAMES, STORAGE_DTYPES, U8
from ngraph.support.targets import find_target
from ngraph.transforms.axes.patterns.decomposition import (
    BlockAttentionWithFactors,
    DecomposeComposite,
    WidenHalves,
)
from ngraph.transforms.axes.patterns.selection import ChooseSort, SortByPositions
from ngraph.transforms.rewriting import AXES, Pass, rewrite


class WidenLongSums(RewritePattern):
    """Accumulates a long f32 scatter-add in f64.

    A reduction limits its rounding error by summing in blocks. A scatter cannot, since it adds its terms
    one after another.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ScatterAddOp, rewriter: PatternRewriter) -> None:
        terms = _max_terms(op)
        # `LONGEST_SUM` is the most terms that f32 may add one by one. A dynamic count may exceed it.
        is_short = isinstance(terms, int) and terms <= scalars.LONGEST_SUM
        if op.type.dtype != F32 or is_short:
            return
        build = axes.AxesBuilder(rewriter.insert)
        operands = [build.cast(x, F64) if axes.type_of(x).dtype == F32 else x for x in op.operands]
        wide = halves.rebuild(build, op, operands, F64)
        rewriter.replace(op, [], [build.cast(wide, F32)])


def _max_terms(op: axes.ScatterAddOp) -> Length:
    """Return how many terms can be added into one element of the result."""
    # Updates that differ along an axis of the table that is not indexed never meet.
    unindexed = set(op.type.names) - set(op.along.data)
    return product(length for name, length in axes.type_of(op.updates).data.axes if name not in unindexed)


class RemoveBitcast(RewritePattern):
    """Removes a bitcast between equal types, which is what one from a storage type to u8 has become."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.BitcastOp, rewriter: PatternRewriter) -> None:
        if axes.type_of(op.x).dtype == op.type.dtype:
            # A reorder changes no element, and keeps the order of axes that the bitcast's result had.
            rewriter.replace(op, axes.ReorderOp.make([op.x], op.type))


def _retype_storage_as_bytes(module: ModuleOp) -> None:
    """Change every tensor of a storage type to u8. Programs only move such tensors or read their bits."""
    # A print must still know how to decode the bytes.
    for print_op in ops_of(axes.PrintOp, module):
        if print_op.dtype in STORAGE_DTYPES:
            print_op.stored = NameAttr(NAMES[print_op.dtype])
    for op in module.walk():
        values: list[SSAValue] = list(op.results)
        for region in op.regions:
            values += region.block.args
        for value in values:
            if isinstance(value.type, axes.TensorType) and value.type.dtype in STORAGE_DTYPES:
                Rewriter.replace_value_with_new_type(value, axes.TensorType.of(value.type.lengths, U8))
    for function in functions(module):
        function.update_function_type()


@dataclass(frozen=True)
class Decompose(Pass):
    """The `decompose` pass."""

    name = "decompose"
    level = AXES
    target: str = "host"
    keeps_attention: bool = True

    def run(self, module: ModuleOp) -> None:
        _retype_storage_as_bytes(module)
        is_gpu = bool(find_target(self.target).multiprocessors)  # The count is 0 for a CPU.
        if self.keeps_attention:
            rewrite(module, [BlockAttentionWithFactors()], repeat=False)
        if is_gpu:
            rewrite(module, [SortByPositions()], repeat=False)
        rewrite(module, [ChooseSort(is_for_cpu=not is_gpu)], repeat=False)
        widen_halves = WidenHalves(keeps_contractions=is_gpu)
        decompose = DecomposeComposite(self.keeps_attention and not is_gpu)
        rewrite(module, [widen_halves, WidenLongSums(), decompose, RemoveBitcast()])
