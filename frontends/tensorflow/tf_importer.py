"""`TFImporter`, which gives the tensors of a TensorFlow graph as ops of the graph API."""

from __future__ import annotations

import os
from typing import Any

from ngraph.frontends.common.input_shapes import checked_input_shapes
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.tensorflow.files import GraphFile, parse_graph_def
from ngraph.frontends.tensorflow.handles import ImportedGraph
from ngraph.runtime.signature import Shapes
from ngraph.support.files import checked_path, read_bytes


class TFImporter:
    """An importer that reads a GraphDef, and gives its tensors by name as ordinary ops whose variables train.

    `shapes` is as for `ng.load`. Without it, a placeholder whose rank the graph leaves open is a scalar.
    """

    def __init__(self) -> None:
        self._graph: ImportedGraph | None = None

    def import_protobuf(self, path: str | os.PathLike[str], shapes: Shapes | None = None) -> None:
        """Read a GraphDef from a binary or text file. `shapes` is as for `ng.load`."""
        self._import(read_bytes(checked_path(path)), str(path), shapes)

    def import_graph_def(self, graph_def: Any, shapes: Shapes | None = None) -> None:
        """Read a GraphDef that is in memory. `shapes` is as for `ng.load`."""
        # The class may be TensorFlow's or tensorboard's, so it is known by its name.
        if type(graph_def).__name__ != "GraphDef":
            raise user_error(
                f"expected a GraphDef, such as graph.as_graph_def(), not a {type(graph_def).__name__}"
            )
        self._import(graph_def.SerializeToString(), "<tensorflow model>", shapes)

    def _import(self, data: bytes, source: str, shapes: Shapes | None) -> None:
        file = GraphFile(parse_graph_def(data, source), source)
        self._graph = ImportedGraph(file, checked_input_shapes(shapes))

    def get_op_handle_by_name(self, name: str) -> Op:
        """Return the op for a name such as `node` or `node:1`. It is the same op each time.

        The op for a node that has no output, such as `init`, has no value.
        """
        if self._graph is None:
            raise user_error("import a graph first, with import_protobuf or import_graph_def")
        if not isinstance(name, str):
            raise user_error(f"expected the name of a node or a tensor, not a {type(name).__name__}")
        return self._graph.op_for(self._graph.file.find_tensor(name))
