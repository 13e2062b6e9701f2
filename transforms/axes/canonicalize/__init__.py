"""Removes dead ops and ops with no effect, and gives common forms one spelling. Axes level in and out.

    %b = axes.broadcast %x : <N, F>                 %e = axes.exp %x : <F>
    %m = axes.mul %b, 1.0 : <N, F>       becomes    %y = axes.broadcast %e : <N, F>
    %y = axes.exp %m : <N, F>

No rewrite here drops a run-time shape check. None changes a bit of any result, except that squares and cubes
are multiplied out.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ngraph.transforms.axes.canonicalize import broadcasts, control, elementwise, pieces, views
from ngraph.transforms.rewriting import AXES, Pass, rewrite


@dataclass(frozen=True)
class Canonicalize(Pass):
    """The `canonicalize` pass."""

    name = "canonicalize"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        patterns = [
            *views.PATTERNS,
            *broadcasts.PATTERNS,
            *pieces.PATTERNS,
            *elementwise.PATTERNS,
            *control.PATTERNS,
        ]
        rewrite(module, patterns)
        # This pattern remembers the ops that it has seen, so it gets one walk of its own.
        rewrite(module, [elementwise.AlignCommutativeOperands()], repeat=False)
