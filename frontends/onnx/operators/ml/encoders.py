"""The `ai.onnx.ml` operators that encode categories, which must be numbers."""

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.onnx.operators.ml.operands import constant, refuse_strings
from ngraph.frontends.positional import Invalid
from ngraph.support.dtypes import F32, I32, I64, Array, DType, kind_of


@translates("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(node: Node) -> Expr:
    build = node.build
    refuse_strings(node, "cats_strings")
    categories = node.integers("cats_int64s")
    if not categories or len(set(categories)) < len(categories):
        raise Invalid("cats_int64s must list some categories, each only once")
    x = build.expr(build.unsqueeze(node[0], [-1]))
    is_hot = x.cast(I64) == constant(node, "cats_int64s", np.array(categories, I64))
    if kind_of(x.dtype) == "f":
        is_hot = is_hot & (x == x)  # The cast would put NaN in the category 0.
    if not node.flag("zeros", True):
        is_known = build.reduce("max", is_hot.value, [-1], keep=False)
        build.evaluator.check(is_known, "an input is not among cats_int64s, and zeros is 0")
    return is_hot.cast(F32)


@translates("ai.onnx.ml.LabelEncoder")
def label_encoder(node: Node) -> SSAValue:
    """Map each element to the value of the last key that equals it, or else to the default. NaN is a key."""
    build = node.build
    refuse_strings(node, "keys_strings", "values_strings")
    keys = _listed(node, "keys")
    values = _listed(node, "values")
    x = build.expr(build.unsqueeze(node[0], [-1]))
    if keys.dtype != x.dtype:
        raise Invalid(f"its keys are {keys.dtype}, but its input is {x.dtype}")
    if len(keys) != len(values):
        raise Invalid(f"it has {len(keys)} keys, but {len(values)} values")

    key = constant(node, "keys", keys)
    is_match = x == key
    if np.isnan(keys).any():
        is_match = is_match | ((x != x) & (key != key))
    # The table starts with the default, so the keys are numbered from 1.
    table = constant(node, "values", np.concatenate([_default(node, values.dtype), values]))
    numbers = where(is_match, build.expr(build.arange(len(keys), I32)) + 1, 0)
    return build.gather(table.value, [build.reduce("max", numbers.value, [-1], keep=False)], 0)


def _listed(node: Node, what: str) -> Array:
    """Return the keys or the values, from whichever of their attributes the node has."""
    given = [form for form in ("floats", "int64s", "tensor") if node.has(f"{what}_{form}")]
    if len(given) != 1:
        raise Invalid(f"it must have one of {what}_floats, {what}_int64s and {what}_tensor")
    if given == ["floats"]:
        listed = np.array(node.numbers(f"{what}_floats"), F32)
    elif given == ["int64s"]:
        listed = np.array(node.integers(f"{what}_int64s"), I64)
    else:
        listed = node.tensor(f"{what}_tensor")
    if listed.ndim != 1 or not listed.size or kind_of(listed.dtype) not in "if":
        raise Invalid(f"its {what} must be a list of at least one number")
    return listed


def _default(node: Node, dtype: DType) -> Array:
    """Return the value of an element that matches no key, as a vector of one."""
    if node.has("default_tensor"):
        default = node.tensor("default_tensor")
        if default.size != 1 or default.dtype != dtype:
            raise Invalid(f"default_tensor must be one {dtype}, like its values")
        return default.reshape(1)
    if kind_of(dtype) == "f":
        return np.array([node.number("default_float", -0.0)], dtype)
    return np.array([node.integer("default_int64", -1)], I64).astype(dtype)
