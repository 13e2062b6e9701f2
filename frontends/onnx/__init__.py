"""The ONNX importer. Users need this module only for `register_converter`.

`importer` reads a model, and `scope` walks the nodes of each graph. Every node is checked against its
schema, and then goes to its translation in `operators`. For an operator that has none, the function by which
the standard defines it is inlined.
"""

from ngraph.frontends.graph.converters import register_operator as register_converter

__all__ = ["register_converter"]
