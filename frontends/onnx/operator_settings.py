"""Finding the tensors that operators take as settings, and that therefore are not trainable parameters.

A *setting* is an input that configures an operator, such as a bound of Clip, or that holds statistics.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import onnx

from ngraph.frontends.onnx.structure import Use, all_nodes

_BATCH_NORM_PARAMETERS = (1, 2)
"""The positions of BatchNormalization's scale and bias."""
_BATCH_NORM_STATISTICS = (3, 4)
"""The positions of BatchNormalization's running mean and variance."""

_SETTING_POSITIONS: Mapping[str, Collection[int]] = {
    "BatchNormalization": _BATCH_NORM_STATISTICS,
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
    "com.microsoft.DynamicQuantizeLSTM": (8, 10),
    "com.microsoft.DynamicQuantizeMatMul": (2,),
    "com.microsoft.GroupQueryAttention": (7, 8),
    "com.microsoft.MatMulIntegerToFloat": (2, 3),
    "com.microsoft.QAttention": (3, 4),
    "com.microsoft.QGemm": (1, 4, 7),
    "com.microsoft.RotaryEmbedding": (2, 3),
}
"""The positions of each operator's inputs that are settings."""

_DATA_MOVERS = ("Cast", "Concat", "Expand", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")
"""The operators whose inputs are settings whenever their output is one."""


def find_settings(
    nodes: Sequence[onnx.NodeProto], functions: Iterable[onnx.FunctionProto], is_traced: bool
) -> set[str]:
    """Return the tensors that nodes take as settings, directly or through views, casts and function calls.

    `is_traced` says that PyTorch's tracing exporter wrote the model.
    """
    positions = dict(_SETTING_POSITIONS)
    if is_traced:
        # That exporter writes a constant exponent as a node, so one in an initializer may be a parameter.
        del positions["Pow"]
    for function in functions:
        inner_settings = _settings_among(list(all_nodes(function.node)), positions)
        positions[f"{function.domain}.{function.name}"] = [
            position for position, name in enumerate(function.input) if name in inner_settings
        ]
    return _settings_among(nodes, positions)


def _settings_among(nodes: Sequence[onnx.NodeProto], positions: Mapping[str, Collection[int]]) -> set[str]:
    """Return the settings of some nodes, given the positions at which each operator or function has them."""
    producers: dict[str, onnx.NodeProto] = {}
    activation_scales: set[str] = set()
    for node in nodes:
        producers.update(dict.fromkeys(node.output, node))
        if node.op_type == "DynamicQuantizeLinear" and len(node.output) > 1:
            activation_scales.add(node.output[1])

    worklist: list[str] = []
    for node in nodes:
        own_positions = positions.get(f"{node.domain}.{node.op_type}", positions.get(node.op_type, ()))
        worklist += [name for position, name in enumerate(node.input) if position in own_positions]
        # A dynamically quantised model multiplies each activation's scale by a weight's, which is a setting.
        if node.op_type == "Mul" and not activation_scales.isdisjoint(node.input):
            worklist += node.input

    settings: set[str] = set()
    while worklist:
        name = worklist.pop()
        if name in settings:
            continue
        settings.add(name)
        if name in producers and producers[name].op_type in _DATA_MOVERS:
            worklist += producers[name].input
    return settings


def is_statistic_and_parameter(uses: Sequence[Use]) -> bool:
    """Tell whether batch norms use one tensor both as a running statistic and as a scale or bias.

    An untrained batch norm's scale equals its variance, so an exporter may merge the two.
    """
    positions = {position for node, position in uses if node.op_type == "BatchNormalization"}
    is_parameter = not positions.isdisjoint(_BATCH_NORM_PARAMETERS)
    is_statistic = not positions.isdisjoint(_BATCH_NORM_STATISTICS)
    return is_parameter and is_statistic
