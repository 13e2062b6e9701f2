"""Recovering a module's parameters from a file that PyTorch's default exporter, `dynamo=True`, wrote.

That exporter leaves two kinds of metadata. The graph has a signature, which gives the parameter behind each
argument of the exported FX program. Each node has the text of the FX node that it came from:

    p_fc_weight: PARAMETER target='fc.weight'
    %linear = call_function[target=torch.ops.aten.linear.default](args = (%x, %p_fc_weight), kwargs = {})

Its optimiser then transposes, merges and folds initializers, which shows as a mismatch with that metadata.

The result is a `Roles`, which tells fine-tuning what it may train. An initializer is *frozen* if it holds no
parameter, as a buffer or a computed constant does. A parameter is *folded* if the optimiser merged it with
another tensor, computed a constant from it, or dropped it. A request to train a folded one is refused.
"""

import re
from collections.abc import Mapping, Sequence

import onnx

from ngraph.frontends.onnx.operator_settings import is_statistic_and_parameter
from ngraph.frontends.onnx.structure import Use, Uses, all_nodes
from ngraph.frontends.onnx.traced_exports import is_weight_or_bias
from ngraph.runtime.weights import Roles

_SIGNATURE_KEY = "pkg.torch.export.ExportedProgram.graph_signature"
_FX_NODE_KEY = "pkg.torch.onnx.fx_node"
_FOLDED_FROM_KEY = "pkg.onnxscript.optimizer.folded_from"

_PARAMETER_LINE = re.compile(r"^(\w+): PARAMETER target='(.*)'$", re.MULTILINE)
_FX_VALUE = re.compile(r"%(\w+)")
_LINEAR_WEIGHT = re.compile(r"aten\.linear\.default\]\(args = \(%\w+, %(\w+)")
_BATCH_NORM_CALL = re.compile(r"aten\.\w*batch_norm")
_QUOTED_NAME = re.compile(r"'([^']*)'")


def declared_parameters(graph: onnx.GraphProto) -> dict[str, str] | None:
    """Return each parameter's name, keyed by its FX argument. None means that the graph has no signature."""
    signature = _metadata(graph, _SIGNATURE_KEY)
    return dict(_PARAMETER_LINE.findall(signature)) if signature else None


def find_roles(
    graph: onnx.GraphProto, declared: Mapping[str, str], initializers: set[str], uses: Uses
) -> Roles:
    """Return the roles of a graph's initializers, given its `declared_parameters`."""
    parameters = set(declared.values())
    # A parameter is stored under its own name, or else transposed if it is a linear layer's weight.
    transposed: dict[str, str] = {}
    for name in sorted(initializers - parameters):
        for use in uses[name]:
            argument = _linear_weight_argument(use)
            if argument in declared:
                transposed[name] = declared[argument]
    parameter_in = {name: name for name in initializers & parameters} | transposed

    folded = {
        parameter
        for name, parameter in parameter_in.items()
        if _is_merged_or_folded(parameter, uses[name], declared)
    }
    frozen = initializers - parameter_in.keys()
    # The optimiser lists, on each constant that it computed, the tensors that it folded into it.
    for value in graph.value_info:
        if value.name in frozen:
            sources = _QUOTED_NAME.findall(_metadata(value, _FOLDED_FROM_KEY))
            folded |= parameters.intersection(sources)
    folded |= _lost_parameters(graph, declared, set(parameter_in.values()))
    return Roles(frozenset(frozen), frozenset(folded), transposed=transposed)


def _metadata(proto: onnx.GraphProto | onnx.NodeProto | onnx.ValueInfoProto, key: str) -> str:
    """Return a metadata entry's value, or "" if there is none."""
    return next((str(entry.value) for entry in proto.metadata_props if entry.key == key), "")


def _parameters_read_by(node: onnx.NodeProto, declared: Mapping[str, str]) -> list[str]:
    """Return the parameters that a node read in the FX program, before any optimisation."""
    arguments = _FX_VALUE.findall(_metadata(node, _FX_NODE_KEY))
    return [declared[argument] for argument in arguments if argument in declared]


def _linear_weight_argument(use: Use) -> str:
    """Return the FX argument whose transpose a linear layer's MatMul reads here, or "" for any other use."""
    if use.node.op_type != "MatMul" or use.position != 1:
        return ""
    match = _LINEAR_WEIGHT.search(_metadata(use.node, _FX_NODE_KEY))
    return match[1] if match else ""


def _is_merged_or_folded(parameter: str, uses: Sequence[Use], declared: Mapping[str, str]) -> bool:
    """Tell whether the initializer with these uses stands for more than the parameter that it holds."""
    # A node that did not read this parameter in the FX program was redirected to it by the optimiser.
    new_readers = [node for node, _ in uses if parameter not in _parameters_read_by(node, declared)]
    is_merged = len(uses) > 1 and bool(new_readers)
    return is_merged or any(map(_has_folded_batch_norm, new_readers)) or is_statistic_and_parameter(uses)


def _has_folded_batch_norm(node: onnx.NodeProto) -> bool:
    """Tell whether a layer absorbed the batch norm after it, and so carries the batch norm's metadata."""
    is_layer = node.op_type in ("Conv", "ConvTranspose", "Gemm")
    return is_layer and _BATCH_NORM_CALL.search(_metadata(node, _FX_NODE_KEY)) is not None


def _lost_parameters(graph: onnx.GraphProto, declared: Mapping[str, str], stored: set[str]) -> set[str]:
    """Return the parameters that are not among the `stored` ones because the optimiser folded them away.

    The signature also lists the parameters of unused layers, and every name of a tied weight. So a missing
    weight or bias is not counted if its module appears nowhere in the graph.

    Only those names are exempt, because they are the ones that PyTorch's own layers use. Any other parameter
    may have been used and yet have left no trace, as a gain of 1 does when its Mul is dropped.
    """
    present = set(stored)
    for node in all_nodes(graph.node):
        present.update(_parameters_read_by(node, declared))
    used_modules = {_module_of(name) for name in present}
    missing = set(declared.values()) - stored
    return {name for name in missing if not is_weight_or_bias(name) or _module_of(name) in used_modules}


def _module_of(parameter: str) -> str:
    return parameter.rpartition(".")[0]
