"""Evaluates ops on small inline constants at compile time, with NumPy. Axes level in and out.

    %a = axes.constant [1.0, 2.0]
    %b = axes.constant 3.0             becomes    %c = axes.constant [3.0, 6.0]
    %c = axes.mul %a, %b

Ops on weights are left alone, so that generated code never holds a weight's values. `hoist-constants` later
moves those ops into a function that runs once.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ngraph.transforms.axes.patterns.constant_folding import FoldSmallConstants, FoldSplats
from ngraph.transforms.rewriting import AXES, Pass, rewrite


@dataclass(frozen=True)
class FoldConstants(Pass):
    """The `fold-constants` pass."""

    name = "fold-constants"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [FoldSplats(), FoldSmallConstants()])
