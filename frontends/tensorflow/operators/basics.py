"""TensorFlow's constants, placeholders and checks, and the ops that only pass values on."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.frontends.positional import Invalid, format_shape, shape_of
from ngraph.frontends.tensorflow.flow import truth
from ngraph.frontends.tensorflow.messages import is_numeric, type_name
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.values import Opaque, Resource, Value

MAX_REPEATED = 2**16
"""Elements in a constant that repeats one number, and is still stored whole, as a weight that can train."""


@translates("Const", "HostConst")
def const(node: Node) -> Value:
    scope, definition = node.scope, node.definition
    if node.has("value") and not is_numeric(code := definition.attributes["value"].tensor.dtype):
        return Opaque(type_name(code))
    values = scope.file.constant(definition)
    if any(values.strides) or values.size <= MAX_REPEATED:
        dense = values if values.flags.c_contiguous else np.ascontiguousarray(values)
        x = node.build.constant(dense, definition.name, is_parameter=dense.ndim > 0)
    else:
        x = node.build.full(values.shape, values.flat[0], values.dtype)
    if scope.path or definition.name not in scope.file.frozen:
        return x
    scope.state[variable := Resource(definition.name, is_reference=True)] = x
    return variable


@translates("Placeholder", "PlaceholderV2", "PlaceholderWithDefault", "_Arg")
def placeholder(node: Node) -> Value:
    if not node.scope.path and (fed := node.scope.outside.fed(node.definition.name)):
        return fed
    if not node.inputs:
        raise Invalid("nothing feeds it")
    return node.value(0)


@translates("Identity", "Snapshot", "DeepCopy", "GuaranteeConst", "Print", "DebugGradientIdentity")
def identity(node: Node) -> Value:
    """All that use a TensorFlow 1 variable go through one Identity, which shares its memory."""
    source = node.inputs[0] if node.inputs else None
    if isinstance(source, Resource) and node.definition.name == f"{source.name}/read":
        return source
    return node.value(0)


@translates("RefIdentity")
def ref_identity(node: Node) -> Value:
    return node.resource(0)


@translates("IdentityN")
def identity_n(node: Node) -> Sequence[Value]:
    return [*map(node.value, range(len(node.inputs)))]


@translates("NoOp", "ControlTrigger", "PrintV2")
def no_op(node: Node) -> Sequence[Value]:
    return []


@translates("EnsureShape")
def ensure_shape(node: Node) -> SSAValue:
    shape, wanted = shape_of(node[0]), node.attribute("shape", object)
    if not isinstance(wanted, list):
        return node[0]
    message = f"expected the shape {wanted}, not {format_shape(shape)}"
    if len(wanted) != len(shape):
        raise Invalid(message)
    return node.build.fit(
        node[0], [n if w is None else w for n, w in zip(shape, wanted, strict=True)], message
    )


@translates("Assert")
def assert_(node: Node) -> Sequence[Value]:
    graph = node.scope.graph
    data = (graph.nodes.get(graph.source_of(tensor).node) for tensor in node.definition.inputs[1:])
    values = (each.attributes["value"] for each in data if each and "value" in each.attributes)
    words = b" ".join(text for value in values for text in value.tensor.string_val).decode(errors="replace")
    node.scope.require(truth(node.scope, node.scalar(0)), f"assertion failed: {words}".strip(": "))
    return []
