"""Ready passes for `Transformer.register_graph_pass`."""

from ngraph.graph.printing import PrintValues

__all__ = ["PrintValues"]
