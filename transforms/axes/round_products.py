"""Rounds the operands of products to bf16, for `precision="bf16"`. Axes level in and out.

    dot(x, w)    becomes    dot(cast(cast(x, bf16), f32), cast(cast(w, bf16), f32))

The sums stay in f32. `axes-to-kernels` then has the product read the 16-bit tensors. A product that would be
no faster, such as a depthwise convolution or one within attention, is left in f32. Variables stay in f32 too,
and are rounded anew in each call.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import product, size_hint
from ngraph.dialects.tensor_axes.base import union
from ngraph.support.dtypes import BF16, F32
from ngraph.support.targets import find_target
from ngraph.transforms.axes.analysis.constants import Constants
from ngraph.transforms.axes.analysis.products import Product, is_matrix_product, summed_axes
from ngraph.transforms.rewriting import AXES, Pass, rewrite

MIN_REUSE = 32
"""How often each element of both operands must be used, if they are rounded and packed in every call."""


def _repays_rounding(op: Product) -> bool:
    """Tell whether a product of two tensors that change is like a layer's, or like one of its gradients."""
    left, right = op.input_types
    if set(left.names) & set(right.names) - set(summed_axes(op)):
        return False  # Only attention and grouped convolutions have batch axes.
    terms = product(union(op.input_types)[name] for name in summed_axes(op)) * op.type.size
    return size_hint(terms) >= MIN_REUSE * max(size_hint(left.size), size_hint(right.size))


def _gives_scores(value: SSAValue) -> bool:
    """Tell whether a value becomes an attention's scores, with whose kernel its product is to be fused."""
    user = value.get_user_of_unique_use()
    while isinstance(user, axes.ElementwiseOp | axes.ViewOp):
        value = user.result
        user = value.get_user_of_unique_use()
    return isinstance(user, axes.AttentionOp) and user.x is value


@dataclass
class RoundOperands(RewritePattern):
    """Rounds both operands of a product."""

    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.DotOp | axes.ConvOp, rewriter: PatternRewriter) -> None:
        weights = [x for x in op.operands if x in self.constants]
        if op.type.dtype != F32 or len(weights) == 2 or not is_matrix_product(op):
            return
        # Weights that are narrower still would grow.
        if weights and self.constants.stored_bits(weights[0]) < 8 * BF16.itemsize:
            return
        if not weights and (not _repays_rounding(op) or _gives_scores(op.result)):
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
