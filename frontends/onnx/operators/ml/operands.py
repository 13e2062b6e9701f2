"""Reading the operands of `ai.onnx.ml` operators, which keep their learned numbers in attributes."""

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.node import Node
from ngraph.frontends.positional import Invalid, format_shape, shape_of
from ngraph.support.dtypes import Array


def constant(node: Node, attribute: str, values: Array) -> Expr:
    """Return the numbers from an attribute as a tensor."""
    key = f"{node.proto.output[0]}.{attribute}"
    return node.build.expr(node.build.constant(node.scope.intern_array(key, values), key))


def per_feature(node: Node, attribute: str, values: Array) -> Expr:
    """Return an attribute that has one number, or one for each position on the input's last axis."""
    if len(values) == 1:
        return constant(node, attribute, np.reshape(values, ()))
    shape = shape_of(node[0])
    message = f"{attribute} has {len(values)} numbers, but the input has the shape {format_shape(shape)}"
    if not shape:
        raise Invalid(message)
    node.build.evaluator.require_equal(shape[-1], len(values), message)
    return constant(node, attribute, values)


def as_rows(node: Node, x: SSAValue) -> SSAValue:
    """Return a matrix with a row for each sample. A vector is one sample."""
    shape = shape_of(x)
    if len(shape) not in (1, 2):
        raise Invalid(f"takes a vector or a matrix, but got the shape {format_shape(shape)}")
    return x if len(shape) == 2 else node.build.unsqueeze(x, [0])


def refuse_strings(node: Node, *attributes: str) -> None:
    for attribute in attributes:
        if node.has(attribute):
            raise Invalid(f"{attribute} is not supported, since ngraph has no strings; use integers instead")
