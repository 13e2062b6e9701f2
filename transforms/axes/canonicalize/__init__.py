"""Removes dead ops and ops with no effect, and gives common forms one spelling. Axes level in and out.

No rewrite here drops a check on lengths or, small powers apart, changes a bit of any result.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ngraph.transforms.axes.canonicalize import broadcasts, control, elementwise, pieces, views
from ngraph.transforms.rewriting import AXES, Pass, rewrite


@dataclass(frozen=True)
class Canonicalize(Pass):
    name = "canonicalize"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        groups = views, broadcasts, pieces, elementwise, control
        rewrite(module, [pattern for group in groups for pattern in group.PATTERNS])
        rewrite(module, [elementwise.AlignOperands()], repeat=False)
