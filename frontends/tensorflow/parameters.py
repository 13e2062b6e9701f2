"""Telling which of a TensorFlow graph's weights are trainable parameters.

They are the variables, or in a frozen graph the constants that were variables. Running statistics and
quantization ranges are left out, since no gradient should move them.
"""

from collections.abc import Set

from ngraph.frontends.tensorflow.files import GraphFile
from ngraph.frontends.tensorflow.graphs import Graph, TensorRef

_LAYER_OPS = ("BiasAdd", "Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul")
"""The ops whose second input is usually a parameter."""
_FORWARDING_OPS = ("Identity", "ReadVariableOp", "Switch", "RefSwitch")
"""The ops that may lie between a variable and its user."""
_STATISTICS_INPUTS = {
    "FusedBatchNorm": slice(3, 5),
    "BatchNormWithGlobalNormalization": slice(1, 3),
    "FakeQuantWithMinMaxVars": slice(1, 3),
    "QuantizeAndDequantize": slice(1, 3),
}
"""The inputs that are a mean and a variance, or a minimum and a maximum, by the start of the op's name."""


def find_parameters(file: GraphFile, weights: Set[str], variables: Set[str]) -> set[str]:
    """Return the names of the trainable nodes, given those of a program's float weights and its variables."""
    parameters = {*variables, *_former_variables(file)}
    if not parameters:
        # Nothing shows which constants were variables, so all count but those that a function captured.
        parameters = set(weights) - file.supplied_values.keys()
    elif not variables:
        # Tools that simplify a frozen graph remove some of the reads that show it, so layers' weights count.
        for node in file.graph.nodes.values():
            if node.op in _LAYER_OPS:
                parameters.update(weight.node for weight in node.inputs[1:])
    return parameters - _statistics(file.graph)


def _former_variables(file: GraphFile) -> set[str]:
    """Return the constants that were variables before the graph was frozen, as their names or reads show."""
    nodes = file.graph.nodes
    found = set()
    for name, node in nodes.items():
        if node.op != "Const" or name in file.supplied_values:
            continue
        # TensorFlow 1 gives a variable v the node `v/read`, and a resource variable `v/Read/ReadVariableOp`.
        # Freezing a function leaves a constant named `resource` under the op that read the variable.
        if f"{name}/read" in nodes or f"{name}/Read/ReadVariableOp" in nodes or name.endswith("/resource"):
            found.add(name)
    return found


def _statistics(graph: Graph) -> set[str]:
    """Return the nodes whose values some op takes as running statistics or as a quantization range."""
    worklist: list[TensorRef] = []
    for node in graph.nodes.values():
        for prefix, positions in _STATISTICS_INPUTS.items():
            if node.op.startswith(prefix) and "Grad" not in node.op:
                worklist += node.inputs[positions]

    found: set[str] = set()
    while worklist:
        name = worklist.pop().node
        if name in found:
            continue
        found.add(name)
        if name in graph.nodes and graph.nodes[name].op in _FORWARDING_OPS:
            worklist += graph.nodes[name].inputs[:1]
    return found
