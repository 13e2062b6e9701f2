"""Decides how each tensor lies in memory, and converts it where a kernel needs another layout.

Layout level in and out, after `tile`. Each kernel proposes a layout for what it writes and states what
the others would cost it; the cheapest for the whole function are then chosen together. Arguments, results
and the values that loops carry stay row-major. `hoist-constants` moves the conversions of weights out of
the call.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ngraph.dialects import kernels
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.walking import ops_of
from ngraph.support.targets import Target, find_target
from ngraph.transforms.kernels.analysis.attention import Attention
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.layout.assignment import solve
from ngraph.transforms.kernels.layout.conversions import (
    CancelConversion,
    ComposeConversion,
    Conversions,
    ConvertConstants,
    ConvertInputs,
)
from ngraph.transforms.kernels.layout.costs import AttentionDemand, Demand, StagedDemand, TiledDemand
from ngraph.transforms.kernels.layout.operands import StageOperands, StreamOperands
from ngraph.transforms.kernels.layout.proposals import ProposeLayouts
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


def _demand(kernel: kernels.KernelOp, target: Target) -> Demand:
    if not kernel.tile:
        return (AttentionDemand if Attention.match(kernel) else Demand)(kernel, target)
    if (contraction := Contraction.match(kernel)) is None:
        raise error_at(kernel, "has a tile, but is not a sum of products of two reads")
    return (StagedDemand if target.multiprocessors else TiledDemand)(contraction, target)


@dataclass(frozen=True)
class AssignLayouts(Pass):
    name = "assign-layouts"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        constants, target = Constants(module), find_target(self.target)
        every = [op for op in ops_of(kernels.KernelOp, module) if op.results]
        rewrite(module, [ProposeLayouts(every, constants)], repeat=False)
        demands = {
            kernel: _demand(kernel, target) for kernel in every if kernel.tile or kernel not in constants
        }
        vectors = solve(demands, constants)
        conversions = Conversions(constants)
        for pattern in (
            ConvertInputs(conversions, demands, vectors),
            (StageOperands if target.multiprocessors else StreamOperands)(conversions, target.l2_bytes),
            ConvertConstants(conversions),
        ):
            rewrite(module, [pattern], repeat=False)
            conversions.passed.clear()
        rewrite(module, [ComposeConversion(conversions)], repeat=False)
        rewrite(module, [CancelConversion()], repeat=False)
