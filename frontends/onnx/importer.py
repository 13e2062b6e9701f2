"""An ONNX model to an axes-level program.

Free lengths become symbols, and arithmetic on shapes becomes expressions in them. Declared output and
intermediate types are never relied on, since exporters often leave them out or get them wrong.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ngraph.frontends.common.importing import Draft, Importer, override_shapes, with_unique_names
from ngraph.frontends.common.messages import as_user_error, error_context, refuse_unsupported
from ngraph.frontends.onnx.allowance import Allowance
from ngraph.frontends.onnx.functions import opset_of
from ngraph.frontends.onnx.operators import is_supported
from ngraph.frontends.onnx.parameters import Parameters
from ngraph.frontends.onnx.schemas import NEWEST_OPSET, OLDEST_OPSET, has_meaning
from ngraph.frontends.onnx.scope import Scope
from ngraph.frontends.onnx.structure import (
    STANDARD_DOMAINS,
    all_nodes,
    as_graph,
    check_names,
    name_of,
    needed,
    stored_names,
    subgraphs,
)
from ngraph.frontends.onnx.tensors import check_sparse_size, element_type, embed_external, read_stored
from ngraph.frontends.positional import Invalid
from ngraph.frontends.positional.values import Value
from ngraph.runtime.model import Model
from ngraph.runtime.signature import Shapes, TensorSpec
from ngraph.runtime.weights import Roles
from ngraph.support.errors import ArgumentError, NGraphError

_OTHERS_DOMAINS = ("ai.onnx.", "com.microsoft.")


def load_onnx(
    data: bytes, path: Path | None, outputs: Sequence[str] | None, lengths: Shapes, source: str = ""
) -> Model:
    """`source` is what messages call the model, if not its path."""
    source = source or str(path or "<onnx model>")
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise NGraphError(f"{source} nests subgraphs over 31 deep, which is Protobuf's limit") from None
        raise NGraphError(f"{source} is not a whole ONNX model; it may be cut off or damaged") from None
    with as_user_error(source):
        graphs = [proto.graph, *map(as_graph, proto.functions)]
        for each in graphs:
            check_names(each)
        check_sparse_size(graphs)
        graph = _Graph(proto, path, source, outputs, lengths)
    return graph.model()


def _declared(value: onnx.ValueInfoProto) -> TensorSpec:
    kinds, inner = [], value.type
    while (kind := inner.WhichOneof("value")) in ("optional_type", "sequence_type"):
        kinds.append(kind.removesuffix("_type"))
        inner = getattr(inner, kind).elem_type
    tensor, dtype = inner.tensor_type, None
    with suppress(Invalid):
        dtype = element_type(tensor.elem_type)
    shape = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param or f"{value.name}.{i}"
        for i, dim in enumerate(tensor.shape.dim)
    )
    kinds += [] if "sequence" in kinds else ["tensor"]
    return TensorSpec(value.name, dtype, shape if tensor.HasField("shape") else None, " ".join(kinds))


def _check_input(value: onnx.ValueInfoProto) -> None:
    inner = value.type
    for wrapper in ("optional_type", "sequence_type"):
        inner = getattr(inner, wrapper).elem_type if inner.HasField(wrapper) else inner
    with error_context(f"input '{value.name}'"):
        if not inner.HasField("tensor_type"):
            raise Invalid("only tensors, sequences of them and optionals are supported as inputs")
        element_type(inner.tensor_type.elem_type)


class _Graph(Importer):
    def __init__(
        self,
        proto: onnx.ModelProto,
        path: Path | None,
        source: str,
        outputs: Sequence[str] | None,
        lengths: Shapes,
    ) -> None:
        graph = proto.graph
        self.source = source
        if not graph.output and not outputs:
            raise NGraphError(f"{source} is not a whole ONNX model: it has no graph with outputs")
        stored = stored_names(graph)
        fed = [value for value in graph.input if value.name not in stored]
        given = {*stored, *(value.name for value in fed)}
        declared = {value.name: value for value in (*graph.value_info, *graph.output)}
        self._returned = names = outputs or [value.name for value in graph.output]
        for name in outputs or ():
            if name not in given and not any(name in node.output for node in graph.node):
                own = ", ".join(value.name for value in graph.output)
                raise ArgumentError(f"{source} has no tensor '{name}'; its outputs are {own}")
        self.outputs = with_unique_names(
            [_declared(declared.get(n) or onnx.ValueInfoProto(name=n)) for n in names]
        )
        nodes, used = needed(graph.node, names, given.__contains__)
        # Copies let the file be freed.
        self._nodes = [*map(deepcopy, nodes)]
        self._functions = {(f.domain, f.name, f.overload): deepcopy(f) for f in proto.functions}
        if len(self._functions) < len(proto.functions):
            raise Invalid("two of its functions have one name")
        self._size = sum(1 for each in (graph, *proto.functions) for _ in all_nodes(each.node))
        self._opset = opset_of(proto.opset_import)
        self._check_support()
        fed = [value for value in fed if outputs is None or value.name in used]
        self.inputs = override_shapes([*map(_declared, fed)], lengths)
        for value in fed:
            _check_input(value)
        self._stored = read_stored(graph, used, path)
        embed_external(self._nodes, self._functions.values(), path)
        self._parameters = Parameters(proto, self._stored)
        # Each of the equal parameters that the exporter merged gets its own weight back.
        self._stored |= {alias: self._stored[name] for alias, name in self._parameters.aliases.items()}
        self._nodes = self._parameters.without_aliases(self._nodes)
        self._homes = dict.fromkeys(self._stored, tuple[str, ...]())

    def _operators(self) -> Iterator[tuple[str, onnx.NodeProto, int]]:
        """Each node that is no call, with its operator's full name and its opset."""
        pending, called = [(node, self._opset) for node in reversed(self._nodes)], set()
        while pending:
            node, opset = pending.pop()
            pending += ((inner, opset) for graph in subgraphs(node) for inner in graph.node)
            if (key := (node.domain, node.op_type, node.overload)) not in self._functions:
                yield (
                    node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}",
                    node,
                    opset,
                )
            elif key not in called:
                called.add(key)
                function = self._functions[key]
                pending += ((inner, opset_of(function.opset_import, opset)) for inner in function.node)

    def _check_support(self) -> None:
        operators = list(self._operators())
        missing = [(name, name_of(node)) for name, node, opset in operators if not is_supported(name, opset)]
        # Functions come last in a file, and one that is cut off before them still parses.
        may_be_cut = any("." in name and not name.startswith(_OTHERS_DOMAINS) for name, _ in missing)
        hint = "If the model should define them as functions, it may be cut off." * may_be_cut
        refuse_unsupported(self.source, "operators", missing, hint)
        for _, node, opset in operators:
            if not opset:
                raise NGraphError(f"{self.source} is not a whole ONNX model: it names no opset")
            if not has_meaning(node.op_type, opset):
                raise NGraphError(
                    f"{self.source} has opset {opset}, but only {OLDEST_OPSET} to {NEWEST_OPSET} are "
                    "supported; convert it with onnx.version_converter"
                )

    def roles(self, keys: Set[str]) -> Roles:
        """Only an initializer can be a parameter. A Constant node's tensor is not."""
        roles = self._parameters.roles
        frozen = {key for key in keys if key not in self._homes or key.rstrip("'") in roles.frozen}
        transposed = {key: name for key, name in roles.transposed.items() if key in keys}
        return Roles(frozenset(frozen), roles.folded, roles.unclear.intersection(keys), transposed)

    def results(self, draft: Draft) -> list[Value]:
        return Scope(
            draft.build,
            self._opset,
            self.source,
            self._functions,
            lambda: draft.call_number,
            Allowance(self.source, self._size),
            self._stored,
            self._parameters.scalars,
            self._homes,
            dict(draft.inputs),
        ).run(self._nodes, self._returned)
