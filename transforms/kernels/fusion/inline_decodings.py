"""Moves the decoding of narrow weights into the products and gathers that read them.

    w[K, H] = cast(q[K, H]) * s[H]
    y[N, H] = sum [K] x[N, K] * w[K, H]    becomes    sum [K] x[N, K] * decode { cast(q[K, H]) * s[H] }

`hoist-constants` would otherwise compute the wide weights once and keep them. This way only the narrow ones
are in memory, and they are decoded in registers. A decoding is any cheap elementwise formula: a cast from 16
bits, or unpacking, subtracting a zero point and scaling. The input and the output are at the layout level.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import size_hint
from ngraph.transforms.axes.analysis.constants import MAX_WIDENED_ELEMENTS, MIN_COMPRESSION
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import Contraction, is_formula
from ngraph.transforms.kernels.editing import simplify_kernel, wrap_in_decode
from ngraph.transforms.kernels.fusion.inlining import Producer
from ngraph.transforms.kernels.layout.layouts import is_in_lookup
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

MAX_DECODING_COST = 16
"""The most instructions for each vector. A costlier decoding would take longer than the product itself."""


@dataclass
class InlineDecoding(RewritePattern):
    """Inline the decodings that a kernel's contraction or lookups read."""

    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if op.block or op in self.constants:
            return
        contraction = Contraction.match(op)
        for operand in (contraction.left, contraction.right) if contraction else ():
            if operand.root is operand.read and self._decoding_of(operand.read):
                wrap_in_decode(operand.read, rewriter)
                break

        # Each round may uncover the decodings of the scales and the zero points.
        while found := self._next_decoding(op):
            read, producer = found
            producer.inline([read], rewriter)
            simplify_kernel(op, rewriter)
            producer.erase_if_unused(rewriter)

    def _next_decoding(self, kernel: kernels.KernelOp) -> tuple[kernels.ReadOp, Producer] | None:
        contraction = Contraction.match(kernel)
        block_sum = contraction.block_sum if contraction else None
        for read in kernel.reads():
            parent = read.parent_op()
            is_wanted = isinstance(parent, kernels.DecodeOp) or parent is block_sum or is_in_lookup(read)
            if is_wanted and (producer := self._decoding_of(read)):
                return read, producer
        return None

    def _decoding_of(self, read: kernels.ReadOp) -> Producer | None:
        """Return the kernel that decodes the constant which a read takes, or None if there is none."""
        producer = Producer.of_tensor(read.tensor)
        if producer is None or read.tensor not in self.constants or not producer.keeps_indices_small(read):
            return None
        if not is_formula(producer.computing_ops()) or producer.cost > MAX_DECODING_COST:
            return None
        decoded = kernels.type_of(read.tensor)
        stored_bytes = sum(size_hint(kernels.type_of(x).nbytes) for x in producer.kernel.inputs())
        is_compressed = 0 < MIN_COMPRESSION * stored_bytes <= size_hint(decoded.nbytes)
        return producer if is_compressed and size_hint(decoded.size) > MAX_WIDENED_ELEMENTS else None


@dataclass(frozen=True)
class InlineDecodings(Pass):
    """The `inline-decodings` pass."""

    name = "inline-decodings"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [InlineDecoding(Constants(module))], repeat=False)
