"""Limits on what a model comes to as its functions and bodies are written out, which multiplies them."""

from collections.abc import Sequence

from ngraph.frontends.common.importing import MAX_DEPTH
from ngraph.support.errors import NGraphError

MAX_NODES = 2**16
MORE_PER_NODE = 16
"""For each that the file has, since a body is gone through several times to learn its lengths."""
NODES_PER_ENTRY = 8
"""About what entering a function or a body costs."""


class Allowance:
    """Its errors are not `Invalid`, after which a branch would go on with its other side."""

    def __init__(self, source: str, nodes_in_file: int) -> None:
        self._source, self._left = source, MAX_NODES + MORE_PER_NODE * nodes_in_file

    def enter(self, nodes: int, path: Sequence[str]) -> None:
        """`path` has the outputs of each node that a function or a body is within."""
        self._left -= nodes + NODES_PER_ENTRY
        if len(path) > MAX_DEPTH:
            problem = f"functions and subgraphs are nested over {MAX_DEPTH} deep; a function may call itself"
        elif self._left < 0:
            problem = (
                "its functions, branches and loops come to too much when they are written out: "
                f"the limit is {MAX_NODES:,} nodes, and {MORE_PER_NODE} more for each in the file"
            )
        else:
            return
        raise NGraphError(f"{self._source}: at the node that makes '{path[0]}', {problem}")
