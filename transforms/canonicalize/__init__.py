"""Removes dead ops and ops with no effect, and gives common forms one spelling. Axes level in and out.

No rewrite here changes a bit of any result, or drops a check on lengths.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ngraph.transforms.canonicalize import control, elementwise, pieces, views
from ngraph.transforms.rewriting import AXES, Pass, rewrite


@dataclass(frozen=True)
class Canonicalize(Pass):
    name = "canonicalize"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [*views.PATTERNS, *pieces.PATTERNS, *elementwise.PATTERNS, *control.PATTERNS])
        rewrite(module, [elementwise.AlignOperands()], repeat=False)
