"""Telling which of an ONNX file's initializers are parameters, and what its exporter did to them.

ONNX itself does not say. PyTorch's default exporter lists the module's parameters in the graph's metadata,
and names on each node those that it read. Its older exporter keeps the names of the tensors that it left
alone. In any other file, an initializer is a parameter unless an operator takes it as a setting.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from ngraph.frontends.onnx.structure import all_nodes, stored_names, subgraphs
from ngraph.runtime.weights import Roles
from ngraph.support.dtypes import Array, kind_of

SETTINGS: Mapping[str, Collection[int]] = {
    "BatchNormalization": (3, 4),
    "Clip": (1, 2),
    "DequantizeLinear": (1, 2),
    "Dropout": (1,),
    "NegativeLogLikelihoodLoss": (2,),
    "OneHot": (1, 2),
    "Pad": (2,),
    "Pow": (1,),
    "QuantizeLinear": (1, 2),
    "Resize": (1, 2),
    "RoiAlign": (1,),
    "RotaryEmbedding": (1, 2),
    "SoftmaxCrossEntropyLoss": (2,),
    "Upsample": (1,),
}
"""The positions of the inputs that configure an operator, or that hold statistics."""

_MOVING = ("Cast", "Concat", "Expand", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_FX_NODE = "pkg.torch.onnx.fx_node"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_GENERATED_NAME = re.compile(r"onnx::\w+_\d+|val_\d+|\d+|/.*")
_LAYER_WEIGHT = re.compile(r"(.*\.)?\w*(weight|bias)\w*")

Uses = Mapping[str, Sequence[tuple[onnx.NodeProto, int]]]
"""For each tensor, the nodes that read it, and at which position."""


class Parameters:
    """What a file shows of its parameters."""

    def __init__(self, proto: onnx.ModelProto, stored: Mapping[str, Array]) -> None:
        """`stored` has the main graph's initializers that are needed."""
        graph = proto.graph
        nodes = list(all_nodes(graph.node))
        floats = {name: values for name, values in stored.items() if kind_of(values.dtype) == "f"}
        uses = defaultdict[str, list[tuple[onnx.NodeProto, int]]](list)
        for node in nodes:
            for position, name in enumerate(node.input):
                uses[name].append((node, position))
        self.aliases: dict[str, str] = {}
        """The tensors that the exporter replaced by an Identity of an equal one, and that one's name."""
        self.scalars: set[str] = set()
        """The scalars that may be parameters. Most are the constants of formulas."""
        initializers = stored_names(graph).union(*(stored_names(g) for n in nodes for g in subgraphs(n)))

        if signature := _metadata(graph, _SIGNATURE):
            declared = dict(re.findall(r"^(\w+): PARAMETER target='(.*)'$", signature, re.MULTILINE))
            self.scalars = set(declared.values())
            self.roles = _exported_roles(graph, declared, initializers, uses)
            return

        aliases = _aliases(graph, floats)
        has_traits = any(name.startswith("onnx::") for name in floats) or any(
            name.endswith((".weight", ".bias")) for name in aliases
        )
        is_traced = proto.producer_name == "pytorch" or has_traits
        if is_traced:
            self.aliases = aliases
            floats |= {alias: floats[name] for alias, name in aliases.items()}
            self.scalars = {name for name in floats if not _GENERATED_NAME.fullmatch(name)}
            nodes = self.without_aliases(nodes)
        frozen = _settings(nodes, proto.functions, is_traced) & {*initializers, *self.aliases}
        roles = _traced_roles(floats, self.aliases, frozen, uses) if is_traced else Roles()
        merged = {name for name in frozen if _is_statistic_and_parameter(uses[name])}
        self.roles = replace(roles, frozen=frozenset(frozen), folded=roles.folded | merged)

    def without_aliases(self, nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
        """The nodes but for the Identity nodes that make `aliases`."""
        return [node for node in nodes if self.aliases.keys().isdisjoint(node.output)]


def _metadata(holder: onnx.GraphProto | onnx.NodeProto | onnx.ValueInfoProto, key: str) -> str:
    return next((str(entry.value) for entry in holder.metadata_props if entry.key == key), "")


def _settings(
    nodes: Sequence[onnx.NodeProto], functions: Iterable[onnx.FunctionProto], is_traced: bool
) -> set[str]:
    """The tensors that operators take as settings, directly or through views, casts and calls."""
    table = dict(SETTINGS)
    if is_traced:  # PyTorch writes a constant exponent as a node, so one that is stored may be learnt.
        del table["Pow"]
    for function in functions:
        inner = _settings_among(list(all_nodes(function.node)), table)
        positions = [position for position, name in enumerate(function.input) if name in inner]
        table[f"{function.domain}.{function.name}"] = positions
    return _settings_among(nodes, table)


def _settings_among(nodes: Sequence[onnx.NodeProto], table: Mapping[str, Collection[int]]) -> set[str]:
    makers = {name: node for node in nodes for name in node.output}
    scales = {name for node in nodes if node.op_type == "DynamicQuantizeLinear" for name in node.output[1:2]}
    pending: list[str] = []
    for node in nodes:
        positions = table.get(f"{node.domain}.{node.op_type}", table.get(node.op_type, ()))
        pending += (name for position, name in enumerate(node.input) if position in positions)
        if node.op_type == "Mul" and not scales.isdisjoint(node.input):  # By the scale of a weight.
            pending += node.input
    found: set[str] = set()
    while pending:
        name = pending.pop()
        if name not in found and name in makers and makers[name].op_type in _MOVING:
            pending += makers[name].input
        found.add(name)
    return found


def _is_statistic_and_parameter(uses: Sequence[tuple[onnx.NodeProto, int]]) -> bool:
    """Whether a tensor serves as both. A fresh batch norm's scale equals its variance, so they get merged."""
    positions = {position for node, position in uses if node.op_type == "BatchNormalization"}
    return bool(positions & {1, 2} and positions & {3, 4})


def _owner(name: str) -> str:
    """The module that has a parameter."""
    return name.rpartition(".")[0]


# PyTorch's default exporter.


def _exported_roles(
    graph: onnx.GraphProto, declared: Mapping[str, str], initializers: set[str], uses: Uses
) -> Roles:
    """`declared` has each parameter's name, by the name of its argument in the exported program."""

    def read_by(node: onnx.NodeProto) -> list[str]:
        arguments = re.findall(r"%(\w+)", _metadata(node, _FX_NODE))
        return [declared[argument] for argument in arguments if argument in declared]

    parameters = set(declared.values())
    holders = {name: name for name in initializers & parameters}
    for name in sorted(initializers - parameters):
        for node, position in uses[name]:
            if (argument := _linear_weight(node, position)) in declared:
                holders[name] = declared[argument]

    folded: set[str] = set()
    for name, parameter in holders.items():
        strangers = [node for node, _ in uses[name] if parameter not in read_by(node)]
        is_merged = len(uses[name]) > 1 and bool(strangers)
        has_batch_norm = any(_has_folded_batch_norm(node) for node in strangers)
        if is_merged or has_batch_norm or _is_statistic_and_parameter(uses[name]):
            folded.add(parameter)
    for value in graph.value_info:
        if value.name in initializers and value.name not in holders:
            folded |= parameters.intersection(re.findall(r"'([^']*)'", _metadata(value, _FOLDED_FROM)))

    # The list also has the parameters of unused layers, and each name of a tied one.
    held = set(holders.values())
    used = {name for node in all_nodes(graph.node) for name in read_by(node)}
    owners = set(map(_owner, held | used))
    for name in parameters - held:
        is_unused_layer = _LAYER_WEIGHT.fullmatch(name) and _owner(name) not in owners
        if not is_unused_layer:
            folded.add(name)

    transposed = {name: parameter for name, parameter in holders.items() if name != parameter}
    return Roles(frozenset(initializers - holders.keys()), frozenset(folded), transposed=transposed)


def _linear_weight(node: onnx.NodeProto, position: int) -> str:
    """The argument whose transpose this input is, if the node is a linear layer's product, or else ""."""
    if (node.op_type, position) != ("MatMul", 1):
        return ""
    call = re.search(r"aten\.linear\.default\]\(args = \(%\w+, %(\w+)", _metadata(node, _FX_NODE))
    return call[1] if call else ""


def _has_folded_batch_norm(node: onnx.NodeProto) -> bool:
    is_layer = node.op_type in ("Conv", "ConvTranspose", "Gemm")
    return is_layer and re.search(r"aten\.\w*batch_norm", _metadata(node, _FX_NODE)) is not None


# PyTorch's older exporter, which traces.


def _aliases(graph: onnx.GraphProto, floats: Collection[str]) -> dict[str, str]:
    outputs = {value.name for value in graph.output}
    identities = [n for n in graph.node if n.op_type == "Identity" and len(n.input) == len(n.output) == 1]
    return {
        node.output[0]: node.input[0]
        for node in identities
        # The result of a module's own call is named by its path, which starts with a slash.
        if node.input[0] in floats and node.output[0] not in outputs and not node.output[0].startswith("/")
    }


def _traced_roles(
    floats: Mapping[str, Array], aliases: Mapping[str, str], settings: Collection[str], uses: Uses
) -> Roles:
    named = {name: values for name, values in floats.items() if not _GENERATED_NAME.fullmatch(name)}
    folded: set[str] = set()
    unclear: set[str] = set()
    transposed: dict[str, str] = {}
    for name, values in floats.items():
        readers = [(node, at) for node, at in uses[name] if aliases.keys().isdisjoint(node.output)]
        kinds = {(node.op_type, position) for node, position in readers}
        if name in settings or not readers:
            continue
        if name in named:
            # A tool that removes Identity nodes leaves one tensor of ones or zeros for many layers.
            may_be_merged = len(readers) > 1 and np.all(values == values.flat[:1])
            if may_be_merged or not _LAYER_WEIGHT.fullmatch(name):
                unclear.add(name)
        elif name.startswith("onnx::") and kinds == {("MatMul", 1)} and values.ndim == 2:
            product = readers[0][0]
            by_bias = _weight_beside_bias(product, named, uses)
            transposed[name] = parameter = by_bias or _weight_at(product) or f"{name}.T"
            # Nothing tells a tied weight from an equal one.
            twins = {other for other in named if _is_transpose(values, named[other])}
            has_alias = name in aliases or name in aliases.values()
            if twins or parameter in named or (has_alias and not by_bias):
                folded |= {parameter, *twins}
        else:
            unclear.add(name)
            layers = (node for node, _ in readers if node.op_type in ("Conv", "GRU", "LSTM", "RNN"))
            folded.update(filter(None, map(_weight_at, layers)))
    folded |= {parameter for parameter, count in Counter(transposed.values()).items() if count > 1}
    return Roles(folded=frozenset(folded), unclear=frozenset(unclear), transposed=transposed)


def _is_transpose(a: Array, b: Array) -> bool:
    """The first rows are compared alone first, since that settles it for nearly every pair."""
    return a.shape == b.T.shape and np.array_equal(a[:1], b.T[:1]) and np.array_equal(a, b.T)


def _weight_beside_bias(product: onnx.NodeProto, named: Collection[str], uses: Uses) -> str | None:
    """The name of a linear layer's weight, going by the bias that is added to its product."""
    sums = [node for result in product.output for node, _ in uses[result] if node.op_type == "Add"]
    biases = [name for node in sums for name in node.input if name in named and name.endswith("bias")]
    return biases[0].removesuffix("bias") + "weight" if biases else None


def _weight_at(node: onnx.NodeProto) -> str | None:
    """The name of a layer's weight, going by a node's path, such as `/encoder/layers/layers.0/fc/MatMul`."""
    path = str(node.name).split("/")[1:-1]
    following = [*path[1:], ""] if path else []
    modules = [name for name, inner in zip(path, following, strict=True) if not inner.startswith(f"{name}.")]
    return ".".join([*modules, "weight"]) if modules else None
