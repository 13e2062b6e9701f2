"""Leaves only what kernels can do: primitives, which compute in at least 32 bits. Axes level in and out."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import Rewriter

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import NameAttr
from ngraph.dialects.functions import functions
from ngraph.dialects.walking import ops_of
from ngraph.support.dtypes import CODED, HALVES, NAMES, U8, widened
from ngraph.support.targets import find_target
from ngraph.transforms.rewriting import AXES, Pass, rewrite

_COPYING = (axes.ConstantOp, axes.WeightOp, axes.PadOp)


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
        if op.ONLY_MOVES or isinstance(op, _COPYING):
            return
        if isinstance(op, axes.ElementwiseOp) and op.function in scalars.MOVING:
            return
        if self.has_tensor_cores and isinstance(op, axes.DotOp | axes.ConvOp):
            return
        if not any(type.dtype in HALVES for type in (op.type, *op.input_types)):
            return
        build = axes.AxesBuilder(rewriter.insert)
        operands = [build.cast(x, widened(axes.type_of(x).dtype)) for x in op.operands]
        wide = build.make(
            type(op), operands, axes.TensorType.of(op.type.lengths, widened(op.type.dtype)), **op.properties
        )
        rewriter.replace(op, [], [build.cast(wide, op.type.dtype)])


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
        rewrite(module, [widening, DecomposeComposite(), RemoveBitcast()])
