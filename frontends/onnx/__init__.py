"""The ONNX importer. Users need this module only for `register_converter`.

`importer` reads a model, and `scope` walks the nodes of each graph. Every node is checked against its
schema, and then goes to its translation in `operators`. For an operator that has none, the function by which
the standard defines it is inlined.
"""

from typing import TYPE_CHECKING

__all__ = ["register_converter"]

if TYPE_CHECKING:
    from ngraph.frontends.graph.converters import register_operator as register_converter
else:

    def __getattr__(name):
        """Import the compiler only on demand, since a warm start of `runtime` needs none of it."""
        if name not in __all__:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        from ngraph.frontends.graph.converters import register_operator

        return register_operator
