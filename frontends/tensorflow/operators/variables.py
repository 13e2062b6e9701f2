"""TensorFlow's ops that make, read and assign variables.

A TensorFlow 1 variable is a reference, which any op can take as a tensor. A TensorFlow 2 variable is a
handle, which only ops such as ReadVariableOp take. Each translation here serves both.
"""

from xdsl.ir import SSAValue

from ngraph.frontends.positional import shape_of
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.values import Resource
from ngraph.support.dtypes import BOOL, I32


@translates("Variable", "VariableV2", "VarHandleOp")
def variable(node: Node) -> Resource:
    name = node.scope.file.variable_name(node.definition)
    return Resource(name, is_variable=True, is_reference=node.op != "VarHandleOp")


@translates("ReadVariableOp")
def read(node: Node) -> SSAValue:
    """Return a variable's present value. In a frozen graph, the input may be a constant instead."""
    if node.inputs and isinstance(node.inputs[0], SSAValue):
        return node[0]
    return node.scope.read(node.resource(0))


@translates("VariableShape")
def variable_shape(node: Node) -> SSAValue:
    shape = node.build.vector(shape_of(read(node)))
    return node.build.named.cast(shape, node.dtype("out_type", I32))


@translates("IsVariableInitialized", "VarIsInitializedOp")
def is_initialized(node: Node) -> SSAValue:
    """Return true, since a program never runs with a variable that has no value."""
    return node.build.named.scalar(True, BOOL)


@translates("Assign", "AssignVariableOp", writes=True)
def assign(node: Node) -> Resource:
    target = node.resource(0)
    node.scope.write(target, node[1])
    return target


@translates("AssignAdd", "AssignAddVariableOp", "AssignSub", "AssignSubVariableOp", writes=True)
def accumulate(node: Node) -> Resource:
    target = node.resource(0)
    old = node.build.expr(node.scope.read(target))
    new = old + node[1] if "Add" in node.op else old - node[1]
    node.scope.write(target, new.value)
    return target
