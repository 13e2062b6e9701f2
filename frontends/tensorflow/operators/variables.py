"""TensorFlow's variables: references in TensorFlow 1, and handles since."""

from xdsl.ir import SSAValue

from ngraph.frontends.positional import shape_of
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.values import Resource
from ngraph.support.dtypes import BOOL, I32


@translates("Variable", "VariableV2", "VarHandleOp")
def variable(node: Node) -> Resource:
    name = node.scope.file.variable(node.definition)
    return Resource(name, is_variable=True, is_reference=node.op != "VarHandleOp")


@translates("ReadVariableOp")
def read(node: Node) -> SSAValue:
    """Freezing may leave it on a constant."""
    is_frozen = bool(node.inputs) and isinstance(node.inputs[0], SSAValue)
    return node[0] if is_frozen else node.scope.read(node.resource(0))


@translates("VariableShape")
def variable_shape(node: Node) -> SSAValue:
    return node.build.named.cast(node.build.vector(shape_of(read(node))), node.dtype("out_type", I32))


@translates("IsVariableInitialized", "VarIsInitializedOp")
def is_initialized(node: Node) -> SSAValue:
    return node.build.named.scalar(True, BOOL)


@translates("Assign", "AssignVariableOp", writes=True)
def assign(node: Node) -> Resource:
    node.scope.write(node.resource(0), node[1])
    return node.resource(0)


@translates("AssignAdd", "AssignAddVariableOp", "AssignSub", "AssignSubVariableOp", writes=True)
def accumulate(node: Node) -> Resource:
    target, function = node.resource(0), "add" if "Add" in node.op else "sub"
    node.scope.write(target, node.build.apply(function, node.scope.read(target), node[1]))
    return target
