"""TensorFlow's constants, placeholders and checks, and the ops that only pass values on."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.frontends.positional import Invalid, format_shape, shape_of
from ngraph.frontends.tensorflow.control_flow import as_condition
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.protos import is_numeric, type_name
from ngraph.frontends.tensorflow.values import Opaque, Resource, Value

MAX_STORED_SPLAT_ELEMENTS = 2**16
"""The largest constant of one repeated number that is still stored whole, as a weight that can be trained."""


@translates("Const", "HostConst")
def const(node: Node) -> Value:
    """Return a constant. One that the graph writes to, having been a variable, becomes a resource."""
    scope = node.scope
    name = node.definition.name
    if node.has_attribute("value"):
        type_code = node.definition.attributes["value"].tensor.dtype
        if not is_numeric(type_code):
            return Opaque(type_name(type_code))

    values = scope.file.constant_value(node.definition)
    # A constant of one repeated number is read as a broadcast view, whose strides are all 0.
    is_splat = not any(values.strides)
    if is_splat and values.size > MAX_STORED_SPLAT_ELEMENTS:
        x = node.build.full(values.shape, values.flat[0], values.dtype)
    else:
        dense = values if values.flags.c_contiguous else np.ascontiguousarray(values)
        # A scalar is never taken for a trainable parameter.
        x = node.build.constant(dense, name, is_parameter=dense.ndim > 0)

    # `written_constants` has names from the main graph, which a function's node may happen to share.
    if scope.is_in_function or name not in scope.file.written_constants:
        return x
    variable = Resource(name, is_reference=True)
    scope.state[variable] = x
    return variable


@translates("Placeholder", "PlaceholderV2", "PlaceholderWithDefault", "_Arg")
def placeholder(node: Node) -> Value:
    """Return the value that is fed, or else the default. Only the main graph's placeholders can be fed."""
    if not node.scope.is_in_function:
        fed = node.scope.externals.placeholder(node.definition.name)
        if fed is not None:
            return fed
    if not node.inputs:
        raise Invalid("nothing feeds it")
    return node.value(0)


@translates("Identity", "Snapshot", "DeepCopy", "GuaranteeConst", "Print", "DebugGradientIdentity")
def identity(node: Node) -> Value:
    """Return the input, with a TensorFlow 1 variable read.

    The exception is the node `v/read`, through which all uses of the variable `v` go. In TensorFlow it shares
    v's memory, so its consumers see later writes, and here it passes on the variable itself.
    """
    source = node.inputs[0] if node.inputs else None
    if isinstance(source, Resource) and node.definition.name == f"{source.name}/read":
        return source
    return node.value(0)


@translates("RefIdentity")
def ref_identity(node: Node) -> Value:
    # Unlike Identity, this passes on a TensorFlow 1 variable without reading it, so it can still be written.
    return node.resource(0)


@translates("IdentityN")
def identity_n(node: Node) -> Sequence[Value]:
    return [node.value(position) for position in range(len(node.inputs))]


@translates("NoOp", "ControlTrigger", "PrintV2")
def no_op(node: Node) -> Sequence[Value]:
    return []


@translates("EnsureShape")
def ensure_shape(node: Node) -> SSAValue:
    """Require that the input has the lengths that the attribute `shape` states, and return it."""
    x = node[0]
    declared = node.attribute("shape", object)
    if not isinstance(declared, list):  # Not even the rank is stated.
        return x
    shape = shape_of(x)
    message = f"expected the shape {declared}, not {format_shape(shape)}"
    if len(declared) != len(shape):
        raise Invalid(message)
    required = [actual if stated is None else stated for actual, stated in zip(shape, declared, strict=True)]
    return node.build.fit(x, required, message)


@translates("Assert")
def assert_(node: Node) -> Sequence[Value]:
    message = f"assertion failed: {_assertion_text(node)}".strip(": ")
    node.scope.add_assertion(as_condition(node.scope, node.scalar(0)), message)
    return []


def _assertion_text(node: Node) -> str:
    """Return the constant strings among the data that an Assert would print. Other tensors are left out."""
    graph = node.scope.graph
    strings: list[bytes] = []
    for tensor in node.definition.inputs[1:]:
        producer = graph.nodes.get(graph.skip_identities(tensor).node)
        if producer is not None and "value" in producer.attributes:
            strings += producer.attributes["value"].tensor.string_val
    return b" ".join(strings).decode(errors="replace")
