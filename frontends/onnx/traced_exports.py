"""Recovering a module's parameters from a file that PyTorch's tracing exporter, `dynamo=False`, wrote.

That exporter leaves no metadata, so names are the only evidence:

- A tensor that it left alone keeps its name in the module, such as `fc.bias`.
- A tensor that it computed, by transposing or folding, gets a generated name, such as `onnx::MatMul_42`.
- Of several equal tensors it stores one. The others become *aliases*, which are Identity nodes on that one.
- A node's name is its path through the modules, such as `/encoder/fc/MatMul`.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import pairwise

import numpy as np
import onnx

from ngraph.frontends.onnx.structure import Uses
from ngraph.runtime.weights import Roles
from ngraph.support.dtypes import Array

_GENERATED_NAME = re.compile(r"onnx::\w+_\d+|val_\d+|\d+|/.*")
_WEIGHT_OR_BIAS = re.compile(r"(.*\.)?\w*(weight|bias)\w*")
_LAYERS_WITH_REWRITTEN_WEIGHTS = ("Conv", "GRU", "LSTM", "RNN")
"""The operators whose weights the exporter rewrites, by folding in a batch norm or by reordering gates."""


def is_original_name(name: str) -> bool:
    """Tell whether a tensor's name comes from the module, and not from the exporter."""
    return _GENERATED_NAME.fullmatch(name) is None


def is_weight_or_bias(name: str) -> bool:
    """Tell whether a name is like those of PyTorch's own layers' parameters, such as `rnn.weight_ih_l0`."""
    return _WEIGHT_OR_BIAS.fullmatch(name) is not None


def is_traced(proto: onnx.ModelProto, floats: Collection[str]) -> bool:
    """Tell whether the tracing exporter wrote a model, even if a later tool replaced `producer_name`."""
    if proto.producer_name == "pytorch" or any(name.startswith("onnx::") for name in floats):
        return True
    return any(alias.endswith((".weight", ".bias")) for alias in find_aliases(proto.graph, floats))


def find_aliases(graph: onnx.GraphProto, floats: Collection[str]) -> dict[str, str]:
    """Return a map from each alias to the float initializer that it copies."""
    outputs = {value.name for value in graph.output}
    aliases = {}
    for node in graph.node:
        if node.op_type != "Identity" or len(node.input) != 1 or len(node.output) != 1:
            continue
        original = node.input[0]
        copy = node.output[0]
        # An Identity that the module itself calls has a result named by its path, which starts with a slash.
        if original in floats and copy not in outputs and not copy.startswith("/"):
            aliases[copy] = original
    return aliases


def find_roles(
    floats: Mapping[str, Array], aliases: Mapping[str, str], settings: Collection[str], uses: Uses
) -> Roles:
    """Return which of the float initializers and their aliases are folded, unclear or transposed.

    A *folded* parameter was merged with other tensors or folded into them, and cannot be trained. An
    *unclear* tensor may be a parameter or a buffer, and is trained only if the user names it. `settings` are
    the tensors that configure operators, which are known not to be parameters.
    """
    originals = {name: values for name, values in floats.items() if is_original_name(name)}
    folded: set[str] = set()
    unclear: set[str] = set()
    transposed: dict[str, str] = {}
    for name, values in floats.items():
        # An Identity that only defines an alias does not count as a reader.
        readers = [use for use in uses[name] if aliases.keys().isdisjoint(use.node.output)]
        if name in settings or not readers:
            continue
        is_matmul_weight = all(node.op_type == "MatMul" and position == 1 for node, position in readers)

        if name in originals:
            # A tool that removes Identity nodes leaves one tensor of ones or zeros for many layers.
            may_be_merged = len(readers) > 1 and np.all(values == values.flat[:1])
            if may_be_merged or not is_weight_or_bias(name):
                unclear.add(name)
        elif name.startswith("onnx::") and is_matmul_weight and values.ndim == 2:
            # This is the transposed weight of a linear layer.
            matmul = readers[0].node
            name_from_bias = _weight_name_from_bias(matmul, originals, uses)
            parameter = name_from_bias or _weight_name_from_path(matmul) or f"{name}.T"
            transposed[name] = parameter
            # Nothing tells a tied weight from an equal one, so neither of such a pair may be trained.
            twins = {other for other in originals if _is_transpose(values, originals[other])}
            # A matrix that is or has an alias equals another, and counts as tied unless its layer has a bias.
            has_alias = name in aliases or name in aliases.values()
            if twins or parameter in originals or (has_alias and not name_from_bias):
                folded |= {parameter, *twins}
        else:
            # The exporter computed this tensor. If a layer reads it, the layer's own weight is lost in it.
            unclear.add(name)
            layers = [node for node, _ in readers if node.op_type in _LAYERS_WITH_REWRITTEN_WEIGHTS]
            weight_names = [_weight_name_from_path(layer) for layer in layers]
            folded.update(weight for weight in weight_names if weight is not None)

    # A parameter that is stored more than once would not stay one parameter in training.
    folded |= {parameter for parameter, count in Counter(transposed.values()).items() if count > 1}
    return Roles(folded=frozenset(folded), unclear=frozenset(unclear), transposed=transposed)


def _is_transpose(a: Array, b: Array) -> bool:
    # The first rows are compared on their own, since that quickly rules out nearly every pair.
    return a.shape == b.T.shape and np.array_equal(a[:1], b.T[:1]) and np.array_equal(a, b.T)


def _weight_name_from_bias(matmul: onnx.NodeProto, originals: Collection[str], uses: Uses) -> str | None:
    """Return `fc.weight` for a MatMul to whose result `fc.bias` is added, or None if no bias is."""
    for result in matmul.output:
        additions = [node for node, _ in uses[result] if node.op_type == "Add"]
        for addition in additions:
            for name in addition.input:
                if name in originals and name.endswith("bias"):
                    return str(name).removesuffix("bias") + "weight"
    return None


def _weight_name_from_path(node: onnx.NodeProto) -> str | None:
    """Return `layers.0.fc.weight` for a node called `/layers/layers.0/fc/MatMul`, or None without a path."""
    path = str(node.name).split("/")[1:-1]
    if not path:
        return None
    # A container such as `layers` is repeated in its item's name, `layers.0`.
    parents = [module for module, child in pairwise(path) if not child.startswith(f"{module}.")]
    return ".".join([*parents, path[-1], "weight"])
