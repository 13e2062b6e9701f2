"""Keras models. `ng.load` and `ng.compile` read them without this module."""

from ngraph.graph.converting import register_layer as register_converter

__all__ = ["register_converter"]
