"""The entry point of the ONNX importer, which turns a serialized model into axes-level programs.

Dynamic dimensions become symbols, and arithmetic on shapes becomes expressions in them. Declared output and
intermediate types are never relied on, since exporters often leave them out or get them wrong.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence, Set
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ngraph.frontends.common.importing import Draft, Importer, override_shapes, with_unique_names
from ngraph.frontends.common.messages import as_user_error, error_context, refuse_unsupported
from ngraph.frontends.common.registry import ONNX_OPERATORS
from ngraph.frontends.onnx.inlining_budget import InliningBudget
from ngraph.frontends.onnx.operators import is_supported
from ngraph.frontends.onnx.parameters import find_parameters, without_alias_nodes
from ngraph.frontends.onnx.schemas import (
    NEWEST_OPSET,
    OLDEST_OPSET,
    check_domain_versions,
    is_opset_supported,
    is_standard,
    opset_of,
    qualified_operator,
)
from ngraph.frontends.onnx.scope import MAIN_GRAPH, Scope
from ngraph.frontends.onnx.structure import (
    all_nodes,
    as_graph,
    callee_key,
    check_names,
    function_key,
    initializer_names,
    needed_nodes,
    node_name,
    subgraphs,
)
from ngraph.frontends.onnx.tensors import (
    check_sparse_size,
    element_type,
    embed_external_data,
    read_initializers,
)
from ngraph.frontends.positional import Invalid
from ngraph.frontends.positional.values import Value
from ngraph.runtime.model import Model
from ngraph.runtime.signature import Shapes, TensorSpec
from ngraph.runtime.weights import Roles
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.third_party.onnx import is_nested_too_deeply

_RUNTIME_DOMAINS = ("ai.onnx.", "com.microsoft.")
"""The prefixes of operators that other runtimes implement, and that a model would not define itself."""


def load_onnx(
    data: bytes, path: Path | None, outputs: Sequence[str] | None, shapes: Shapes, source: str = ""
) -> Model:
    """Import a serialized ONNX model.

    `path` locates its external weights, and is None for a model in memory. `outputs` and `shapes` are as for
    `ng.load`. `source` is what messages call the model, if not its path.
    """
    source = source or str(path or "<onnx model>")
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        if is_nested_too_deeply(error):
            raise NGraphError(f"{source} nests subgraphs over 31 deep, which is Protobuf's limit") from None
        raise NGraphError(f"{source} is not a whole ONNX model; it may be cut off or damaged") from None
    with as_user_error(source):
        graphs = [proto.graph] + [as_graph(function) for function in proto.functions]
        for graph in graphs:
            check_names(graph)
        check_sparse_size(graphs)
        importer = _OnnxImporter(proto, path, source, outputs, shapes)
    return importer.model()


class _OnnxImporter(Importer):
    """The nodes, functions and initializers of a model that the chosen outputs need."""

    def __init__(
        self,
        proto: onnx.ModelProto,
        path: Path | None,
        source: str,
        outputs: Sequence[str] | None,
        shapes: Shapes,
    ) -> None:
        graph = proto.graph
        self.source = source
        # An initializer may also be listed as an input, but a call cannot override it.
        initializers = set(initializer_names(graph))
        inputs = [value for value in graph.input if value.name not in initializers]
        given = initializers | {value.name for value in inputs}

        self._output_names = self._choose_outputs(graph, outputs, given)
        declared = {value.name: value for value in (*graph.value_info, *graph.output)}
        declarations = [declared.get(name, onnx.ValueInfoProto(name=name)) for name in self._output_names]
        self.outputs = with_unique_names([_declared_spec(value) for value in declarations])

        nodes, used = needed_nodes(graph.node, self._output_names, given.__contains__)
        # A reference to any part of a proto would keep the whole file in memory, so the parts are copied.
        self._nodes = [deepcopy(node) for node in nodes]
        self._functions = {function_key(function): deepcopy(function) for function in proto.functions}
        if len(self._functions) < len(proto.functions):
            raise Invalid("two of its functions have one name")
        self._nodes_in_file = sum(len(list(all_nodes(body.node))) for body in (graph, *proto.functions))
        self._opset = opset_of(proto.opset_import)
        self._check_support(proto)

        # The model keeps all of its declared inputs, unless the user chose outputs that need fewer.
        if outputs is not None:
            inputs = [value for value in inputs if value.name in used]
        self.inputs = override_shapes([_declared_spec(value) for value in inputs], shapes)
        for value in inputs:
            _check_input_type(value)

        self._initializers = read_initializers(graph, used, path)
        embed_external_data(self._nodes, self._functions.values(), path)
        self._parameters = find_parameters(proto, self._initializers)
        # Each of the equal parameters that the exporter merged gets its own weight back.
        for alias, original in self._parameters.aliases.items():
            self._initializers[alias] = self._initializers[original]
        self._nodes = without_alias_nodes(self._nodes, self._parameters.aliases)
        self._key_owners = dict.fromkeys(self._initializers, MAIN_GRAPH)
        """The graph whose initializer each weight key stands for. Scopes add their subgraphs' keys."""

    def _choose_outputs(
        self, graph: onnx.GraphProto, requested: Sequence[str] | None, given: Container[str]
    ) -> Sequence[str]:
        """Return the names of the tensors that the user asks for, or else those of the graph's outputs."""
        own = [value.name for value in graph.output]
        if not requested:
            if not own:
                raise NGraphError(f"{self.source} is not a whole ONNX model: it has no graph with outputs")
            return own
        for name in requested:
            if name not in given and not any(name in node.output for node in graph.node):
                raise ArgumentError(f"{self.source} has no tensor '{name}'; its outputs are {', '.join(own)}")
        return requested

    def _operator_nodes(self) -> Iterator[tuple[onnx.NodeProto, int]]:
        """Yield each node that needs a translation, with its opset, also from subgraphs and functions."""
        worklist = [(node, self._opset) for node in reversed(self._nodes)]
        visited_functions = set()
        while worklist:
            node, opset = worklist.pop()
            if qualified_operator(node) in ONNX_OPERATORS:
                continue
            for graph in subgraphs(node):
                worklist += [(inner, opset) for inner in graph.node]
            key = callee_key(node)
            if key not in self._functions:
                yield node, opset
            elif key not in visited_functions:
                visited_functions.add(key)
                function = self._functions[key]
                function_opset = opset_of(function.opset_import, opset)
                worklist += [(inner, function_opset) for inner in function.node]

    def _check_support(self, proto: onnx.ModelProto) -> None:
        """Refuse all unsupported operators in one message, and then any unsupported opset."""
        nodes = list(self._operator_nodes())
        unsupported = []
        for node, opset in nodes:
            operator = qualified_operator(node)
            if not is_supported(operator, opset):
                unsupported.append((operator, node_name(node)))
        remedy = ""
        # Functions come last in a file, and a file that is cut off before them still parses.
        if any("." in operator and not operator.startswith(_RUNTIME_DOMAINS) for operator, _ in unsupported):
            remedy = "If the model should define them as functions, it may be cut off."
            remedy += "\nOtherwise give each a converter with ngraph.frontends.onnx.register_converter."
        refuse_unsupported(self.source, "operators", unsupported, remedy)

        used_domains = {node.domain for node, _ in nodes}
        for owner in (proto, *proto.functions):
            check_domain_versions(owner.opset_import, used_domains)
        for node, opset in nodes:
            if not is_standard(qualified_operator(node)):
                continue
            if not opset:
                raise NGraphError(f"{self.source} is not a whole ONNX model: it names no opset")
            if not is_opset_supported(node.op_type, opset):
                raise NGraphError(
                    f"{self.source} has opset {opset}, but only {OLDEST_OPSET} to {NEWEST_OPSET} are "
                    "supported; convert it with onnx.version_converter"
                )

    def roles(self, keys: Set[str]) -> Roles:
        """Return the roles of some weights. Only initializers can be parameters, and never Constant nodes.

        `frozen` lists the weights that are not parameters, `folded` the parameters that the exporter made
        untrainable, and `unclear` the weights that may be either parameters or buffers.
        """
        roles = self._parameters.roles
        # A key is an initializer's name, with primes added if another graph's initializer has that name too.
        frozen = {key for key in keys if key not in self._key_owners or key.rstrip("'") in roles.frozen}
        transposed = {key: name for key, name in roles.transposed.items() if key in keys}
        return Roles(frozenset(frozen), roles.folded, roles.unclear.intersection(keys), transposed)

    def results(self, draft: Draft) -> list[Value]:
        scope = Scope(
            build=draft.build,
            opset=self._opset,
            location=self.source,
            functions=self._functions,
            call_number=lambda: draft.call_number,
            budget=InliningBudget(self.source, self._nodes_in_file),
            initializers=self._initializers,
            scalar_parameters=self._parameters.scalar_candidates,
            key_owners=self._key_owners,
            values=dict(draft.inputs),
        )
        return scope.translate(self._nodes, self._output_names)


def _declared_spec(value: onnx.ValueInfoProto) -> TensorSpec:
    """Return the type that a model declares for an input or an output, with None for the unknown parts."""
    # The spec's kind lists the wrappers from the outside in, as in "optional tensor" or "optional sequence".
    kinds = []
    inner = value.type
    while (wrapper := inner.WhichOneof("value")) in ("optional_type", "sequence_type"):
        kinds.append(wrapper.removesuffix("_type"))
        inner = getattr(inner, wrapper).elem_type
    if inner.HasField("map_type"):  # Only ZipMap makes maps, and it is translated to give a matrix.
        return TensorSpec(value.name, None, None, "tensor")
    if "sequence" not in kinds:
        kinds.append("tensor")

    tensor = inner.tensor_type
    dtype = None
    with suppress(Invalid):
        dtype = element_type(tensor.elem_type)
    shape = None
    if tensor.HasField("shape"):
        dims = enumerate(tensor.shape.dim)
        shape = tuple(_declared_length(dim, f"{value.name}.{axis}") for axis, dim in dims)
    return TensorSpec(value.name, dtype, shape, " ".join(kinds))


def _declared_length(dim: onnx.TensorShapeProto.Dimension, default_name: str) -> int | str:
    """Return a static dimension's length, or a dynamic one's name. A negative length means dynamic."""
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return str(dim.dim_param) or default_name


def _check_input_type(value: onnx.ValueInfoProto) -> None:
    """Check that an input is a tensor or a sequence of tensors, perhaps optional, of a supported dtype."""
    inner = value.type
    if inner.HasField("optional_type"):
        inner = inner.optional_type.elem_type
    if inner.HasField("sequence_type"):
        inner = inner.sequence_type.elem_type
    with error_context(f"input '{value.name}'"):
        if not inner.HasField("tensor_type"):
            raise Invalid("only tensors, sequences of them and optionals are supported as inputs")
        element_type(inner.tensor_type.elem_type)
