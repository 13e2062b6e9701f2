"""Reading a node's inputs by name, with their shapes checked."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.node import Node
from ngraph.frontends.positional import Invalid, format_shape, shape_of


def shape_with_rank(node: Node, name: str, *ranks: int) -> tuple[Length, ...]:
    """Return the shape of an input, which must have one of these numbers of axes."""
    shape = shape_of(node[name])
    if len(shape) not in ranks:
        allowed = " or ".join(map(str, ranks))
        raise Invalid(f"{name} must have {allowed} axes, but has the shape {format_shape(shape)}")
    return shape


def with_shape(node: Node, name: str, shape: Sequence[Length]) -> SSAValue:
    """Return an input that must have a given shape."""
    x = node[name]
    message = f"{name} must have the shape {format_shape(shape)}, not {format_shape(shape_of(x))}"
    return node.build.fit(x, shape, message)


def per_feature(node: Node, name: str, x: Expr) -> SSAValue:
    """Return an input that must be a vector as long as the last axis of x."""
    shape = shape_of(x.value)
    if not shape:
        raise Invalid(f"{name} applies along the last axis, but the input is a scalar")
    return with_shape(node, name, shape[-1:])


def add_bias(node: Node, x: Expr, name: str) -> Expr:
    """Add an optional input along the last axis of x."""
    if node.optional(name) is None:
        return x
    return x + per_feature(node, name, x)


def broadcastable(node: Node, name: str, x: SSAValue, shape: Sequence[Length]) -> SSAValue:
    """Return x, which comes from the input of this name, with each length that of a shape, or else 1."""
    own = shape_of(x)
    fitted = [1 if length == 1 else wanted for length, wanted in zip(own, shape, strict=True)]
    message = (
        f"{name} has the shape {format_shape(shape_of(node[name]))}, which does not fit {format_shape(shape)}"
    )
    return node.build.fit(x, fitted, message)


def are_given_together(node: Node, *names: str) -> bool:
    """Tell whether a node has some optional inputs, of which it must have all or none."""
    given = [node.optional(name) is not None for name in names]
    if any(given) and not all(given):
        raise Invalid(f"it must have all of {', '.join(names)}, or none")
    return all(given)


def optional_scalar(node: Node, name: str) -> SSAValue | None:
    return None if node.optional(name) is None else node.scalar(name)
