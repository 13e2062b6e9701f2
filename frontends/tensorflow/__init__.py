"""TensorFlow graphs. `ng.load` and `ng.compile` read them without this module."""

from ngraph.graph.converting import register_op as register_converter
from ngraph.graph.handles import TFImporter

__all__ = ["TFImporter", "register_converter"]
