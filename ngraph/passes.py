"""Ready-made passes for `Transformer.register_graph_pass`."""

from ngraph.frontends.graph.printing import PrintValues
from ngraph.viewing import WriteView

__all__ = ["PrintValues", "WriteView"]
