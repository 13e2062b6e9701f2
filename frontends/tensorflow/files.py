"""Parsing a GraphDef, and finding its outputs, inputs, constants and variables."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from ngraph.dialects.text.io import decode
from ngraph.frontends.common.importing import MAX_DEPTH
from ngraph.frontends.common.messages import as_user_error, error_context, refuse_unsupported
from ngraph.frontends.positional import Invalid
from ngraph.frontends.tensorflow.graphs import NodeDef, TensorRef, read_nodes
from ngraph.frontends.tensorflow.library import Library
from ngraph.frontends.tensorflow.node import writes_variable
from ngraph.frontends.tensorflow.operators import is_supported
from ngraph.frontends.tensorflow.protos import (
    GraphDef,
    MetaGraphDef,
    element_type,
    read_shape,
    read_tensor,
    repeated_bytes,
    type_name,
)
from ngraph.runtime.signature import TensorSpec
from ngraph.support.dtypes import Array
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import refuse_placeholder_file
from ngraph.support.properties import cached_property
from ngraph.support.unpacking import ALWAYS_ALLOWED_BYTES

REFERENCE_VARIABLE_OPS = ("Variable", "VariableV2")
"""The ops of TensorFlow 1's variables, which other nodes use directly instead of through a handle."""
VARIABLE_OPS = (*REFERENCE_VARIABLE_OPS, "VarHandleOp")
PLACEHOLDER_OPS = ("Placeholder", "PlaceholderV2")
_RESTORE_OPS = ("Restore", "RestoreSlice", "RestoreV2")

MAX_REPEATED_BYTES = 4 * ALWAYS_ALLOWED_BYTES
"""The most bytes that the needed constants may gain by repeating their last numbers."""
_MAX_SUGGESTED_OUTPUTS = 20
"""The most nodes that the message for an unknown name lists."""
_SCALAR_PLACEHOLDER_VERSION = 22
"""The first version of GraphDef in which a placeholder's empty shape is a scalar's, and not unknown."""

_SAVED_MODEL_STARTS = (b"\x08\x01\x12", b"saved_model_schema_version")
"""The first bytes of a SavedModel message, in binary and in text."""
_TEXT_FIELD = re.compile(rb"(node|library|versions|graph_def)\s*:?\s*[{<\[]")
"""The opening of a top-level field, which tells a GraphDef's text from a damaged binary file."""
_TEXT_SEARCH_BYTES = 2**16
"""The distance into a file within which its first field must open. Comments may come before it."""


def parse_graph_def(data: bytes, source: str) -> Any:
    """Return the GraphDef message in a file's bytes: a binary or text one, or the one in a MetaGraphDef."""
    # A failed download may have left something else in place of the file, such as a Git LFS pointer.
    refuse_placeholder_file(data, source)
    proto = _parse_binary(data)
    if proto is not None:
        return proto
    if data.startswith(_SAVED_MODEL_STARTS):
        raise NGraphError(
            f"{source} is part of a SavedModel, and lacks its weights; pass the whole folder to ng.load"
        )
    # Without its zero bytes, UTF-16 counts as text too, so that `decode` tells the user to save it as UTF-8.
    start = data[:_TEXT_SEARCH_BYTES].replace(b"\0", b"")
    if not _TEXT_FIELD.search(start):
        raise NGraphError(f"{source} is not a whole TensorFlow GraphDef; it may be cut off or damaged")
    return _parse_text(decode(data, source), source)


def _parse_binary(data: bytes) -> Any:
    """Return the graph in a binary GraphDef or MetaGraphDef, or None if the bytes are neither."""

    def read_meta_graph(data: bytes) -> Any:
        return MetaGraphDef.FromString(data).graph_def

    for read in (GraphDef.FromString, read_meta_graph):
        with suppress(DecodeError, UnicodeDecodeError):
            proto = read(data)
            # Another kind of message may parse without an error, but its nodes then have no ops.
            if proto.node and all(node.op for node in proto.node):
                return proto
    return None


def _parse_text(text: str, source: str) -> Any:
    try:
        proto = text_format.Parse(text, GraphDef())
    except text_format.ParseError as error:
        raise NGraphError(f"{source} is not a whole GraphDef: {textwrap.shorten(str(error), 300)}") from None
    except RecursionError:
        raise NGraphError(f"{source} nests its messages over {MAX_DEPTH} deep") from None
    if not proto.node:
        raise NGraphError(f"{source} is a GraphDef without any nodes")
    return proto


class GraphFile:
    """A whole GraphDef: its main graph, its functions, its constants and its variables."""

    def __init__(
        self,
        proto: Any,
        source: str,
        variables: Mapping[str, Array | None] = {},
        constants: Mapping[str, Array] = {},
    ) -> None:
        """Read a GraphDef message, which errors call `source`.

        The graph of a traced function or a SavedModel has values that are kept outside it, mostly behind
        placeholders. `variables` and `constants` give those by node name. None is a value that is unknown.
        """
        self.source = source
        self._version = proto.versions.producer
        self.may_be_cut_off = not (proto.HasField("versions") or proto.HasField("library"))
        """Whether the fields that TensorFlow writes last are absent. A file cut between two nodes parses."""
        self.library = Library(proto.library)

        # The placeholders of those values are not inputs, so they become variables and constants.
        captured_ops = dict.fromkeys(variables, "VarHandleOp") | dict.fromkeys(constants, "Const")
        with as_user_error(source):
            nodes = []
            for node in read_nodes(proto.node):
                is_captured = node.op in PLACEHOLDER_OPS and node.name in captured_ops
                nodes.append(replace(node, op=captured_ops[node.name]) if is_captured else node)
            self.graph = self.library.make_graph(nodes)

        self.supplied_values = {name: x for name, x in variables.items() if x is not None} | dict(constants)
        """The values of the variables and constants that were given with the graph, by node name."""
        self._constant_values: dict[NodeDef, Array] = {}
        written = {
            node.inputs[0].node for node in self.graph.nodes.values() if node.inputs and writes_variable(node)
        }
        self.written_constants = {node.name for node in nodes if node.op == "Const" and node.name in written}
        """The frozen variables that nodes still write to. Such a write lasts only until the call ends."""

        self.initializers: dict[str, TensorRef] = {}
        """The tensor that each variable's initializer assigns to it."""
        self._variable_names: dict[tuple[bytes, bytes], str] = {}
        """The name of the first variable node that has each `_sharing_key`."""
        for node in nodes:
            if variable := node.initialized_variable:
                self.initializers[variable] = node.inputs[1]
            if node.op in VARIABLE_OPS:
                self._variable_names.setdefault(_sharing_key(node), node.name)
        self.cached_initial_values: dict[tuple[str, bool], Array] = {}
        """The results of `importer.initial_value`, by the variable's name and whether it may be random."""

    # Outputs, and the nodes that they need.

    def find_tensor(self, name: str) -> TensorRef:
        """Return the tensor that the user means by a name such as `node`, `node:1` or `^node`."""
        tensor = TensorRef.parse(name.removeprefix("^"))
        if tensor.node not in self.graph.nodes:
            suggestions = ", ".join(self.default_outputs()[:_MAX_SUGGESTED_OUTPUTS])
            message = f"{self.source} has no node '{tensor.node}'; it ends in {suggestions}"
            if self.may_be_cut_off:
                message += "; the file may be cut off"
            raise ArgumentError(message)
        with as_user_error(self.source):
            return self.graph.resolve(tensor)

    def default_outputs(self) -> list[str]:
        """Return the nodes that compute a value that nothing uses, apart from those for housekeeping."""
        graph = self.graph
        used: set[str] = set()
        for node in graph.nodes.values():
            used.update(tensor.node for tensor in node.inputs)
            used.update(node.control_inputs)

        # An inlined call counts as one node, which is unused if all its results are.
        call_prefixes = tuple(f"{call}/" for call in graph.inlined_calls)
        unused = [
            node
            for name, node in graph.nodes.items()
            if name not in used and not name.startswith(call_prefixes) and not self._is_housekeeping(node)
        ]
        for call, results in graph.inlined_calls.items():
            if results and used.isdisjoint(results.values()):
                unused.append(graph.nodes[call])

        # A loop's unused values, and stray constants and placeholders, count only if there is nothing else.
        computed = [node for node in unused if node.op not in ("Exit", "Const", *PLACEHOLDER_OPS)]
        return [node.name for node in computed or unused]

    def _is_housekeeping(self, node: NodeDef) -> bool:
        """Tell whether a node serves only to initialize, train, check, log or save, and so is no output."""
        if node.op in ("NoOp", "Assert", "VarIsInitializedOp", "IsVariableInitialized", *VARIABLE_OPS):
            return True
        if node.op.endswith(("Summary", "SaveV2")) or writes_variable(node) or _handles_strings(node):
            return True
        if node.op not in ("Identity", "ReadVariableOp") or not node.inputs:
            return False
        # TensorFlow adds such a node to each variable and each side of a Switch, even if nothing uses it.
        producer = self.graph.nodes.get(node.inputs[0].node)
        return producer is not None and producer.op in ("Switch", *VARIABLE_OPS)

    def needed_nodes(self, names: Iterable[str]) -> list[NodeDef]:
        """Return some nodes of the main graph and all that they depend on, in the file's order.

        They are refused if they or their functions exceed a limit, or use an op that is not supported.
        """
        with as_user_error(self.source):
            needed = set(self.graph.with_dependencies(names))
            self.library.check_size(needed)
            with_bodies = list(self.library.walk(needed))
            _check_repeated_bytes(with_bodies)
        unsupported = [(node.op, node.name) for node in with_bodies if not is_supported(node.op)]
        remedy = "Leave them out with outputs=, or see ngraph.frontends.tensorflow.register_converter."
        refuse_unsupported(self.source, "ops", sorted(unsupported), remedy)
        return [node for node in self.graph.nodes.values() if node in needed]

    # Placeholders and constants.

    def declared_spec(self, node: NodeDef) -> TensorSpec:
        """Return the type that a placeholder or a variable declares. x's dynamic axis 0 is named `x.0`."""
        attributes = node.attributes
        with as_user_error(self.source), error_context(str(node)):
            if "dtype" not in attributes:
                raise Invalid("the attribute 'dtype' is missing")
            dtype = element_type(attributes["dtype"].type)
            if "shape" in attributes and not attributes["shape"].HasField("shape"):
                raise Invalid("the attribute 'shape' is not a shape")
            shape = read_shape(attributes["shape"].shape) if "shape" in attributes else None
        # A version of 0 means that the file states none, and it is then taken for a recent one.
        empty_is_unknown = node.op == "Placeholder" and 0 < self._version < _SCALAR_PLACEHOLDER_VERSION
        if shape is None or (shape == [] and empty_is_unknown):
            return TensorSpec(node.name, dtype, None)
        dimensions = tuple(f"{node.name}.{axis}" if n is None else n for axis, n in enumerate(shape))
        return TensorSpec(node.name, dtype, dimensions)

    def constant_value(self, node: NodeDef) -> Array:
        """Return a Const node's array. It is the same object each time, by which a builder knows a weight."""
        if node not in self._constant_values:
            self._constant_values[node] = self._read_constant(node)
        return self._constant_values[node]

    def _read_constant(self, node: NodeDef) -> Array:
        # A function's node may have the same name as one of the main graph.
        if node.name in self.supplied_values and self.graph.nodes[node.name] is node:
            return self.supplied_values[node.name]
        if "value" not in node.attributes:
            raise Invalid("the attribute 'value' is missing")
        return read_tensor(node.attributes["value"].tensor)

    # Variables.

    def variable_name(self, node: NodeDef) -> str:
        """Return the name of a node's variable. If several nodes share one, it is named after the first."""
        return self._variable_names.get(_sharing_key(node), node.name)

    def variables_among(self, nodes: Iterable[NodeDef]) -> list[str]:
        """Return the name of each distinct variable that some nodes stand for."""
        return list(dict.fromkeys(self.variable_name(node) for node in nodes if node.op in VARIABLE_OPS))

    @cached_property
    def restored_variables(self) -> set[str]:
        """The variables that the graph's saver reads from a checkpoint."""
        nodes = self.graph.nodes
        restored = set()
        for node in nodes.values():
            if node.op in ("Assign", "AssignVariableOp") and len(node.inputs) == 2:
                target = nodes.get(node.inputs[0].node)
                producer = nodes.get(self.graph.skip_identities(node.inputs[1]).node)
                if target and producer and producer.op in _RESTORE_OPS:
                    restored.add(self.variable_name(target))
        return restored


def _sharing_key(node: NodeDef) -> tuple[bytes, bytes]:
    """Return a variable node's container and shared name. Nodes that agree on both are one variable."""
    attributes = node.attributes
    container = attributes["container"].s if "container" in attributes else b""
    shared_name = attributes["shared_name"].s if "shared_name" in attributes else b""
    return container, shared_name or node.name.encode()


def _handles_strings(node: NodeDef) -> bool:
    """Tell whether the element type that a node declares is string."""
    for key in ("T", "Tparams", "dtype"):
        if key in node.attributes:
            return type_name(node.attributes[key].type) == "string"
    return False


def _check_repeated_bytes(nodes: Iterable[NodeDef]) -> None:
    """Refuse constants that are short in the file, but would take too much memory once read."""
    total = 0
    for node in nodes:
        total += sum(repeated_bytes(attribute.tensor) for attribute in node.attributes.values())
    if total > MAX_REPEATED_BYTES:
        raise Invalid(
            f"its constants repeat numbers over more than {MAX_REPEATED_BYTES >> 30} GiB, the limit"
        )
