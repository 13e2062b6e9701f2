"""TensorFlow graphs. `ng.load` and `ng.compile` read them without this module."""

from ngraph.frontends.graph.converters import register_op as register_converter
from ngraph.frontends.tensorflow.tf_importer import TFImporter

__all__ = ["TFImporter", "register_converter"]
