"""Chooses how each tensor lies in memory, and converts it where a kernel needs another layout.

    %y : <K:64, H:56, W:56> = convolution               %y : <H:56, W:56, K:64> = convolution
                                           becomes      %p : <panel:4, F:256, lane:16> = copy of %w
    dot(%x, %w : <F:256, H:64>)                         dot(%x, %p)

Each kernel proposes a layout for what it writes, and prices the alternatives for each tensor that it touches.
A PBQP solver then finds the cheapest layouts for the whole function. Arguments, results and loop-carried
values stay row-major. Last, the operands of tiled contractions are packed for their microkernels.

The input and the output are at the layout level, after `tile` or `tile-blocks`. `hoist-constants` later moves
the conversions of weights out of the call.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ngraph.dialects import kernels
from ngraph.dialects.walking import ops_of
from ngraph.support.targets import find_target
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.layout.assignment import choose_layouts
from ngraph.transforms.kernels.layout.conversions import (
    CancelConversion,
    Conversions,
    ConvertConstants,
    ConvertTensors,
    FuseIntoConversion,
)
from ngraph.transforms.kernels.layout.costs import layout_cost_for
from ngraph.transforms.kernels.layout.operands import PackCpuOperands, PackGpuOperands
from ngraph.transforms.kernels.layout.proposals import ProposeLayouts
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


@dataclass(frozen=True)
class AssignLayouts(Pass):
    """The `assign-layouts` pass."""

    name = "assign-layouts"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        constants = Constants(module)
        target = find_target(self.target)
        # A kernel with no results is already outlined, and has only flat buffers.
        all_kernels = [op for op in ops_of(kernels.KernelOp, module) if op.results]
        rewrite(module, [ProposeLayouts(all_kernels, constants)], repeat=False)

        # A constant kernel runs only once, so its speed has no say unless it is a tiled contraction.
        priced = [kernel for kernel in all_kernels if kernel.tile or kernel not in constants]
        costs = {kernel: layout_cost_for(kernel, target) for kernel in priced}
        # This rewrites the tensors' types and accesses to the chosen layouts, in place. It returns the axis
        # that each kernel was assumed to vectorize, by which `ConvertTensors` prices a transposed copy.
        vector_choices = choose_layouts(costs, constants)

        # The patterns below insert their copies through this one cache, so that equal copies are shared.
        conversions = Conversions(constants)
        is_gpu = target.multiprocessors > 0
        if is_gpu:
            pack_operands: PackGpuOperands | PackCpuOperands = PackGpuOperands(conversions)
        else:
            pack_operands = PackCpuOperands(conversions, target.l2_bytes)
        convert_tensors = ConvertTensors(conversions, costs, vector_choices)
        for pattern in (convert_tensors, pack_operands, ConvertConstants(conversions)):
            # Each walk starts again from the top, so the cache forgets which copies are known to lie above
            # the current kernel. It keeps the copies themselves.
            conversions.begin_walk()
            rewrite(module, [pattern], repeat=False)

        # Inlining a conversion's producer may compose two copies into the identity, which is then removed.
        rewrite(module, [FuseIntoConversion(conversions)], repeat=False)
        rewrite(module, [CancelConversion()], repeat=False)
