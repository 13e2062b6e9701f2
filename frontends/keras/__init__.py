"""The Keras importer. Users need this module only to register converters, since `ng.load` reads the files."""

from ngraph.frontends.graph.converters import register_layer as register_converter

__all__ = ["register_converter"]
