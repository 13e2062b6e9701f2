"""The passes that a user registers with a transformer, which run on each computation before it compiles."""

from __future__ import annotations

import numbers
from typing import TypeAlias

from xdsl.context import Context
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern

from ngraph.dialects.diagnostics import verify
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.printing import Printer, PrintValues
from ngraph.runtime.program import Program
from ngraph.support.errors import NGraphError
from ngraph.transformer_state import TransformerState
from ngraph.transforms.axes.differentiate import Differentiate
from ngraph.transforms.rewriting import rewrite

_MAX_POSITION = 2**63
"""The bound on an index that `list.insert` takes."""


class Observer:
    """A graph pass that looks at a computation's program without changing it."""

    def _observe(self, state: TransformerState, program: Program) -> None:
        raise NotImplementedError


Rewrite: TypeAlias = ModulePass | RewritePattern
GraphPass: TypeAlias = ModulePass | RewritePattern | PrintValues | Observer


class GraphPasses:
    """One transformer's passes, in order."""

    def __init__(self) -> None:
        self._passes: list[GraphPass] = []

    def register(self, graph_pass: GraphPass, position: int | None) -> None:
        if not isinstance(graph_pass, GraphPass):
            raise user_error(
                "a graph pass is an instance of xDSL's ModulePass or RewritePattern, or of a class in "
                f"ng.passes, not {graph_pass!r}"
            )
        if position is None:
            position = len(self._passes)
        elif not (isinstance(position, numbers.Integral) and abs(position) < _MAX_POSITION):
            raise user_error(
                f"a pass's position is an index among those registered, or None, not {position!r}"
            )
        self._passes.insert(position, graph_pass)

    @property
    def has_rewrites(self) -> bool:
        return any(isinstance(each, Rewrite) for each in self._passes)

    def new_printer(self) -> Printer | None:
        """Return a printer for one computation, or None if no pass prints.

        `PrintValues` acts during capture rather than on the IR, since ops still have their names then.
        """
        print_passes = [each for each in self._passes if isinstance(each, PrintValues)]
        return Printer(print_passes) if print_passes else None

    def run(self, state: TransformerState, program: Program, with_observers: bool) -> None:
        """Apply the passes to a program in place. Gradients are expanded first, so that rewrites see them."""
        if self.has_rewrites:
            Differentiate().run(program.module)
        for graph_pass in self._passes:
            if isinstance(graph_pass, Rewrite):
                _apply_rewrite(graph_pass, program)
            elif isinstance(graph_pass, Observer) and with_observers:
                graph_pass._observe(state, program)


def _apply_rewrite(graph_pass: Rewrite, program: Program) -> None:
    if isinstance(graph_pass, ModulePass):
        graph_pass.apply(Context(), program.module)
    else:
        rewrite(program.module, [graph_pass])
    try:
        verify(program.module)
    except NGraphError as error:
        raise NGraphError(f"the graph pass {type(graph_pass).__name__} left invalid IR: {error}") from None
