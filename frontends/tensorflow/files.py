"""A whole GraphDef: its graph, its functions, its constants and its variables."""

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
from ngraph.frontends.tensorflow.graphs import Definition, Library, Tensor, definitions
from ngraph.frontends.tensorflow.messages import (
    GraphDef,
    MetaGraphDef,
    element_type,
    read_shape,
    read_tensor,
    repeated_bytes,
    type_name,
)
from ngraph.frontends.tensorflow.node import writes_variable
from ngraph.frontends.tensorflow.operators import is_supported
from ngraph.runtime.signature import TensorSpec
from ngraph.support.dtypes import Array
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import refuse_placeholder_file
from ngraph.support.properties import cached_property
from ngraph.support.unpacking import ALWAYS_ALLOWED_BYTES

REFERENCES = ("Variable", "VariableV2")
VARIABLES = (*REFERENCES, "VarHandleOp")
PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_RESTORING = ("Restore", "RestoreSlice", "RestoreV2")
_SCALAR_PLACEHOLDERS = 22
"""The first version of GraphDef in which a placeholder's empty shape is a scalar's, and not unknown."""
_TEXT, _TEXT_START = re.compile(rb"(node|library|versions|graph_def)\s*:?\s*[{<\[]"), 2**16
"""A text opens with one of these fields, in whatever encoding and after any comments."""
MAX_FILLED = 4 * ALWAYS_ALLOWED_BYTES
"""Bytes that the needed constants may gain by repeating their last numbers."""


def parse(data: bytes, source: str) -> Any:
    """A GraphDef, binary or text, or the one in a MetaGraphDef."""
    refuse_placeholder_file(data, source)
    for read in (GraphDef.FromString, lambda data: MetaGraphDef.FromString(data).graph_def):
        with suppress(DecodeError, UnicodeDecodeError):
            if (proto := read(data)).node and all(node.op for node in proto.node):
                return proto
    if data.startswith((b"\x08\x01\x12", b"saved_model_schema_version")):
        raise NGraphError(
            f"{source} is part of a SavedModel, and lacks its weights; pass the whole folder to ng.load"
        )
    if not _TEXT.search(data[:_TEXT_START].replace(b"\0", b"")):
        raise NGraphError(f"{source} is not a whole TensorFlow GraphDef; it may be cut off or damaged")
    try:
        proto = text_format.Parse(decode(data, source), GraphDef())
    except text_format.ParseError as error:
        raise NGraphError(f"{source} is not a whole GraphDef: {textwrap.shorten(str(error), 300)}") from None
    except RecursionError:
        raise NGraphError(f"{source} nests its messages over {MAX_DEPTH} deep") from None
    if not proto.node:
        raise NGraphError(f"{source} is a GraphDef without any nodes")
    return proto


class File:
    def __init__(
        self,
        proto: Any,
        source: str,
        variables: Mapping[str, Array | None] = {},
        constants: Mapping[str, Array] = {},
    ) -> None:
        """`variables` and `constants` are the nodes that stand for what a function captured."""
        self.source, self._producer = source, proto.versions.producer
        self.may_be_cut = not (proto.HasField("versions") or proto.HasField("library"))
        """TensorFlow writes those after the nodes, and a file that is cut between two nodes still parses."""
        self.library = Library(proto.library)
        kinds = dict.fromkeys(variables, "VarHandleOp") | dict.fromkeys(constants, "Const")
        with as_user_error(source):
            nodes = [
                replace(n, op=kinds.get(n.name, n.op)) if n.op in PLACEHOLDERS else n
                for n in definitions(proto.node)
            ]
            self.graph = self.library.graph(nodes)
        self.given = {name: x for name, x in (*variables.items(), *constants.items()) if x is not None}
        self.first_values: dict[tuple[str, bool], Array] = {}
        """Of the variables, once computed, by their names and whether they may be random."""
        self._arrays: dict[Definition, Array] = {}
        targets = {n.inputs[0].node for n in self.graph.nodes.values() if n.inputs and writes_variable(n)}
        self.frozen = {node.name for node in nodes if node.op == "Const" and node.name in targets}
        """Variables that freezing made constants, though nodes still write them. Each call starts afresh."""
        self.initializers = {name: node.inputs[1] for node in nodes if (name := node.initializes)}
        """The value that each variable starts from."""
        self._shared: dict[tuple[bytes, bytes], str] = {}
        for node in nodes:
            if node.op in VARIABLES:
                self._shared.setdefault(self._key(node), node.name)

    def tensor(self, name: str) -> Tensor:
        tensor = Tensor.parse(name.removeprefix("^"))
        if tensor.node not in self.graph.nodes:
            raise ArgumentError(
                f"{self.source} has no node '{tensor.node}'; it ends in {', '.join(self.ends()[:20])}"
                + "; the file may be cut off" * self.may_be_cut
            )
        with as_user_error(self.source):
            return self.graph.find(tensor)

    def ends(self) -> list[str]:
        """The nodes that compute a value that nothing uses, other than to save or to set up."""
        nodes = self.graph.nodes
        used = {x.node for node in nodes.values() for x in node.inputs}
        used.update(name for node in nodes.values() for name in node.controls)
        inner = tuple(f"{call}/" for call in self.graph.calls)
        found = [
            node
            for name, node in nodes.items()
            if name not in used and not name.startswith(inner) and not self._is_scaffolding(node)
        ]
        found += (
            nodes[c]
            for c, results in self.graph.calls.items()
            if results and used.isdisjoint(results.values())
        )
        rest = [node for node in found if node.op not in ("Exit", "Const", *PLACEHOLDERS)]
        return [node.name for node in rest or found]

    def _is_scaffolding(self, node: Definition) -> bool:
        source = self.graph.nodes.get(node.inputs[0].node) if node.inputs else None
        kind = next(
            (node.attributes[key] for key in ("T", "Tparams", "dtype") if key in node.attributes), None
        )
        return (
            node.op in ("NoOp", "Assert", "VarIsInitializedOp", "IsVariableInitialized", *VARIABLES)
            or node.op.endswith(("Summary", "SaveV2"))
            or writes_variable(node)
            or (kind is not None and type_name(kind.type) == "string")
            or (
                node.op in ("Identity", "ReadVariableOp")
                and source is not None
                and source.op in ("Switch", *VARIABLES)
            )
        )

    def needed(self, names: Iterable[str]) -> list[Definition]:
        """The main graph's nodes behind some, in the file's order. All that they run must be supported."""
        with as_user_error(self.source):
            found = set(self.graph.behind(names))
            self.library.check_size(found)
            nodes = list(self.library.within(found))
            if sum(repeated_bytes(a.tensor) for n in nodes for a in n.attributes.values()) > MAX_FILLED:
                raise Invalid(
                    f"its constants repeat numbers over more than {MAX_FILLED >> 30} GiB, the limit"
                )
        missing = [(n.op, n.name) for n in nodes if not is_supported(n.op)]
        remedy = "Leave them out with outputs=, or see ngraph.frontends.tensorflow.register_converter."
        refuse_unsupported(self.source, "ops", sorted(missing), remedy)
        return [node for node in self.graph.nodes.values() if node in found]

    def declared(self, node: Definition) -> TensorSpec:
        """The type of a placeholder or a variable."""
        attributes = node.attributes
        with as_user_error(self.source), error_context(str(node)):
            if "dtype" not in attributes:
                raise Invalid("the attribute 'dtype' is missing")
            dtype = element_type(attributes["dtype"].type)
            if "shape" in attributes and not attributes["shape"].HasField("shape"):
                raise Invalid("the attribute 'shape' is not a shape")
            shape = read_shape(attributes["shape"].shape) if "shape" in attributes else None
        is_unknown = shape == [] and node.op == "Placeholder" and 0 < self._producer < _SCALAR_PLACEHOLDERS
        if shape is None or is_unknown:
            return TensorSpec(node.name, dtype, None)
        return TensorSpec(
            node.name, dtype, tuple(f"{node.name}.{i}" if n is None else n for i, n in enumerate(shape))
        )

    def constant(self, node: Definition) -> Array:
        """The same array each time, by which the builder knows a weight."""
        if node not in self._arrays:
            is_given = node.name in self.given and self.graph.nodes[node.name] is node
            if not is_given and "value" not in node.attributes:
                raise Invalid("the attribute 'value' is missing")
            self._arrays[node] = (
                self.given[node.name] if is_given else read_tensor(node.attributes["value"].tensor)
            )
        return self._arrays[node]

    @staticmethod
    def _key(node: Definition) -> tuple[bytes, bytes]:
        """Variables are one if they have the same name in the same container."""
        container, shared = node.attributes.get("container"), node.attributes.get("shared_name")
        return (container and container.s) or b"", (shared and shared.s) or node.name.encode()

    def variable(self, node: Definition) -> str:
        """The name of the first node that stands for the same variable."""
        return self._shared.get(self._key(node), node.name)

    @cached_property
    def restored(self) -> set[str]:
        """The variables that the graph's saver reads from a checkpoint."""
        nodes, found = self.graph.nodes, set()
        for node in nodes.values():
            if node.op in ("Assign", "AssignVariableOp") and len(node.inputs) == 2:
                target = nodes.get(node.inputs[0].node)
                source = nodes.get(self.graph.source_of(node.inputs[1]).node)
                if target and source and source.op in _RESTORING:
                    found.add(self.variable(target))
        return found

    def variables_among(self, nodes: Iterable[Definition]) -> list[str]:
        return list(dict.fromkeys(self.variable(node) for node in nodes if node.op in VARIABLES))
