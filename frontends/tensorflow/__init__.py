"""The TensorFlow importer. Users need this module only for `TFImporter` and `register_converter`.

`ng.load` and `ng.compile` take a graph through these modules:

    tracing               gets a GraphDef from a SavedModel or a tf.function
    files                 parses a GraphDef, and finds the nodes that the outputs need
    graphs, library       hold its nodes and its functions, with plain calls inlined
    planning, plans       order the nodes, and recover branches and loops from Switch and Merge
    scope, control_flow   translate the planned steps to axes-level IR
    operators             has the translation of each op, which sees its node as a `node.Node`
    importer              runs those stages, and makes the model

`tf_importer` and `handles` use the same stages to give a graph's tensors as ops of the graph API.
"""

from ngraph.frontends.graph.converters import register_op as register_converter
from ngraph.frontends.tensorflow.tf_importer import TFImporter

__all__ = ["TFImporter", "register_converter"]
