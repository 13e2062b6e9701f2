"""Deciding which of an ONNX file's initializers are trainable parameters, for fine-tuning.

ONNX itself does not say, so the answer depends on what wrote the file:

- PyTorch's default exporter lists the module's parameters in metadata, which `dynamo_exports` reads.
- PyTorch's tracing exporter keeps some tensors' names, which `traced_exports` goes by.
- In any other file, an initializer is a parameter unless it is one of the `operator_settings`.

The answer is a `Roles`. A *frozen* initializer is no parameter. A *folded* parameter was merged with other
tensors or folded into them, so a request to train it is refused.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import onnx

from ngraph.frontends.onnx import dynamo_exports, traced_exports
from ngraph.frontends.onnx.operator_settings import find_settings, is_statistic_and_parameter
from ngraph.frontends.onnx.structure import all_nodes, find_uses, initializer_names, subgraphs
from ngraph.runtime.weights import Roles
from ngraph.support.dtypes import Array, kind_of


@dataclass(frozen=True)
class Parameters:
    """The facts that a file reveals about its parameters."""

    roles: Roles
    scalar_candidates: set[str] = field(default_factory=set)
    """The initializers that may be parameters even if they are scalars. Most scalars are mere constants."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """A map from each tensor that the exporter replaced by an Identity to the equal initializer it reads."""


def find_parameters(proto: onnx.ModelProto, arrays: Mapping[str, Array]) -> Parameters:
    """Work out the roles of a model's initializers. `arrays` has those that the main graph needs."""
    graph = proto.graph
    nodes = list(all_nodes(graph.node))
    uses = find_uses(nodes)
    initializers = set(initializer_names(graph))
    for node in nodes:
        for subgraph in subgraphs(node):
            initializers.update(initializer_names(subgraph))

    declared = dynamo_exports.declared_parameters(graph)
    if declared is not None:
        roles = dynamo_exports.find_roles(graph, declared, initializers, uses)
        return Parameters(roles, scalar_candidates=set(declared.values()))

    floats = {name: values for name, values in arrays.items() if kind_of(values.dtype) == "f"}
    is_traced = traced_exports.is_traced(proto, floats)
    aliases = traced_exports.find_aliases(graph, floats) if is_traced else {}
    settings = find_settings(without_alias_nodes(nodes, aliases), proto.functions, is_traced)
    frozen = frozenset(settings & {*initializers, *aliases})
    # A batch norm's scale or bias that was merged with a running statistic can no longer be trained.
    merged = frozenset(name for name in frozen if is_statistic_and_parameter(uses[name]))
    if not is_traced:
        return Parameters(Roles(frozen=frozen, folded=merged))

    floats |= {alias: floats[original] for alias, original in aliases.items()}
    roles = traced_exports.find_roles(floats, aliases, frozen, uses)
    return Parameters(
        replace(roles, frozen=frozen, folded=roles.folded | merged),
        scalar_candidates=set(filter(traced_exports.is_original_name, floats)),
        aliases=aliases,
    )


def without_alias_nodes(nodes: Iterable[onnx.NodeProto], aliases: Mapping[str, str]) -> list[onnx.NodeProto]:
    """Return some nodes without the Identity nodes that define aliases."""
    return [node for node in nodes if aliases.keys().isdisjoint(node.output)]
