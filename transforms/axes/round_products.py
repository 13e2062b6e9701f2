"""Rounds the operands of products with weights to bf16, for `precision="bf16"`. Axes level in and out.

    dot(x, w)    becomes    dot(cast(cast(x, bf16), f32), cast(cast(w, bf16), f32))

The sums stay in f32. `axes-to-kernels` then has the product read the 16-bit tensors. A product that would be
no faster, such as a depthwise convolution or one within attention, is left in f32.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.support.dtypes import BF16, F32
from ngraph.support.targets import find_target
from ngraph.transforms.axes.analysis.constants import Constants
from ngraph.transforms.axes.analysis.products import is_matrix_product
from ngraph.transforms.rewriting import AXES, Pass, rewrite


@dataclass
class RoundOperands(RewritePattern):
    """Rounds both operands of a product of activations and weights."""

    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.DotOp | axes.ConvOp, rewriter: PatternRewriter) -> None:
        weights = [x for x in op.operands if x in self.constants]
        if op.type.dtype != F32 or len(weights) != 1 or not is_matrix_product(op):
            return
        # Weights that are narrower still would grow.
        if self.constants.stored_bits(weights[0]) < 8 * BF16.itemsize:
            return
        build = axes.AxesBuilder(rewriter.insert)
        op.operands = [build.cast(build.cast(x, BF16), F32) for x in op.operands]
        rewriter.notify_op_modified(op)


@dataclass(frozen=True)
class RoundProducts(Pass):
    """The `round-products` pass."""

    name = "round-products"
    level = AXES
    target: str = "host"
    precision: str = "f32"

    def run(self, module: ModuleOp) -> None:
        if self.precision == "bf16" and find_target(self.target).multiplies_bf16:
            rewrite(module, [RoundOperands(Constants(module))], repeat=False)
