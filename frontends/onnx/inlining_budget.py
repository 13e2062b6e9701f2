"""Limits on the inlining of functions and subgraphs, by which a small file could grow exponentially."""

from collections.abc import Sequence

from ngraph.frontends.common.importing import MAX_DEPTH
from ngraph.support.errors import NGraphError

MAX_NODES = 2**16
"""The number of nodes that any model may translate, however small its file is."""
EXTRA_PER_NODE = 16
"""The further budget for each node in the file. A body is translated several times to infer its shapes."""
ENTRY_COST = 8
"""The approximate cost of entering a function or a subgraph, counted in nodes."""


class InliningBudget:
    """A count of the nodes that one import may still translate."""

    def __init__(self, source: str, nodes_in_file: int) -> None:
        self._source = source
        self._remaining = MAX_NODES + EXTRA_PER_NODE * nodes_in_file

    def charge(self, node_count: int, enclosing_nodes: Sequence[str]) -> None:
        """Pay for translating a graph or a function, and refuse the model if that passes a limit.

        `enclosing_nodes` names each call, branch or loop around it by its outputs, outermost first.
        """
        self._remaining -= node_count + ENTRY_COST
        if len(enclosing_nodes) > MAX_DEPTH:
            problem = f"functions and subgraphs are nested over {MAX_DEPTH} deep; a function may call itself"
        elif self._remaining < 0:
            problem = (
                "its functions, branches and loops come to too much when they are written out: "
                f"the limit is {MAX_NODES:,} nodes, and {EXTRA_PER_NODE} more for each in the file"
            )
        else:
            return
        # An enclosing branch would catch an `Invalid`, and go on to translate its other side.
        raise NGraphError(f"{self._source}: at the node that makes '{enclosing_nodes[0]}', {problem}")
