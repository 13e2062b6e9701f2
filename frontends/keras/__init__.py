"""Keras models. `ng.load` and `ng.compile` read them without this module."""

from ngraph.frontends.graph.converters import register_layer as register_converter

__all__ = ["register_converter"]
