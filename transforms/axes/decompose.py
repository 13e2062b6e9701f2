"""Leaves only what kernels can do: primitives, which compute in at least 32 bits. Axes level in and out."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import Rewriter

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import NameAttr
from ngraph.dialects.functions import functions
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import halves
from ngraph.dialects.walking import ops_of
from ngraph.support.dtypes import CODED, F32, F64, NAMES, U8
from ngraph.support.targets import find_target
from ngraph.transforms.rewriting import AXES, Pass, rewrite


class DecomposeComposite(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.CompositeOp, rewriter: PatternRewriter) -> None:
        build = axes.AxesBuilder(rewriter.insert)
        rewriter.replace(op, [], [build.broadcast(op.decompose(build), op.type.lengths)])


@dataclass
class WidenHalves(RewritePattern):
    """An op on 16-bit floats computes in f32, sums included, and rounds its result once."""

    has_tensor_cores: bool
    """They read a contraction's operands as they are."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.AxesOp, rewriter: PatternRewriter) -> None:
        if not halves.is_arithmetic(op) or not halves.has_halves(op):
            return
        if self.has_tensor_cores and isinstance(op, axes.DotOp | axes.ConvOp):
            return
        build = axes.AxesBuilder(rewriter.insert)
        rewriter.replace(op, [], [build.convert(halves.compute_in_f32(build, op), op.type.dtype)])


class WidenLongSums(RewritePattern):
    """Accumulates a long f32 running sum or scatter-add in f64.

    Their terms are added one after another, so they cannot be summed in runs as a reduction's are.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.CumsumOp | axes.ScatterAddOp, rewriter: PatternRewriter) -> None:
        terms = _most_terms(op)
        if op.type.dtype != F32 or (isinstance(terms, int) and terms <= scalars.LONGEST_SUM):
            return
        build = axes.AxesBuilder(rewriter.insert)
        operands = [build.cast(x, F64) if axes.type_of(x).dtype == F32 else x for x in op.operands]
        rewriter.replace(op, [], [build.cast(halves.rebuild(build, op, operands, F64), F32)])


def _most_terms(op: axes.CumsumOp | axes.ScatterAddOp) -> Length:
    """Return how many terms can meet in one element of the result."""
    if isinstance(op, axes.CumsumOp):
        return op.type.lengths[op.along.data]
    shared = set(op.type.names) - set(op.along.data)
    return product(length for name, length in axes.type_of(op.updates).data.axes if name not in shared)


class RemoveBitcast(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.BitcastOp, rewriter: PatternRewriter) -> None:
        if axes.type_of(op.x).dtype == op.type.dtype:
            rewriter.replace(op, axes.ReorderOp.make([op.x], op.type))


def _store_as_bytes(module: ModuleOp) -> None:
    """A storage type is a u8 in memory, and only its bits are ever read."""
    for printing in ops_of(axes.PrintOp, module):
        if printing.dtype in CODED:
            printing.stored = NameAttr(NAMES[printing.dtype])
    for op in module.walk():
        for value in (*op.results, *(arg for region in op.regions for arg in region.block.args)):
            if isinstance(value.type, axes.TensorType) and value.type.dtype in CODED:
                Rewriter.replace_value_with_new_type(value, axes.TensorType.of(value.type.lengths, U8))
    for function in functions(module):
        function.update_function_type()


@dataclass(frozen=True)
class Decompose(Pass):
    name = "decompose"
    level = AXES
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        _store_as_bytes(module)
        widening = WidenHalves(bool(find_target(self.target).multiprocessors))
        rewrite(module, [widening, WidenLongSums(), DecomposeComposite(), RemoveBitcast()])
