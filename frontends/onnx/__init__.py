"""The ONNX importer.

`importer` reads a model, and `scope` walks the nodes of each graph. Every node is checked against its
schema, and then goes to its translation in `operators`. For an operator that has none, the function by which
the standard defines it is inlined.
"""

__all__: list[str] = []
