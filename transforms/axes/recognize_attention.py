"""Recognizes attention where it is spelled out as a softmax and a dot. Axes level in and out.

    %w = axes.softmax %scores over [K]      becomes      %y = axes.attention %scores, %v over K
    %y = axes.dot %w, %v over [K]

Views may lie between the two, and so may the `where(w != w, 0, w)` with which some exporters clear the rows
that are wholly masked. Nothing else may use the weights.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ngraph.transforms.axes.patterns.attention_matching import MakeAttention
from ngraph.transforms.rewriting import AXES, Pass, rewrite


@dataclass(frozen=True)
class RecognizeAttention(Pass):
    """The `recognize-attention` pass."""

    name = "recognize-attention"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [MakeAttention()], repeat=False)
