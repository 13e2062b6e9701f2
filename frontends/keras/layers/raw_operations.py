"""The graph ops that tf.keras wrapped in a TensorFlowOpLayer until TensorFlow 2.3.

Each is translated by an equivalent function from `operations`. The layer's config has the op's `NodeDef` as
JSON, in which an attribute is a dict such as `{"b": true}` or `{"i": "2"}`.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from ngraph.frontends.keras.call import COMPUTED_IN_F32, Call, translates, translates_in_f32
from ngraph.frontends.keras.layers.operations import OPERATIONS, Operation

_Attributes: TypeAlias = Mapping[str, Mapping[str, Any]]
_Adapter: TypeAlias = Callable[[list[Any], _Attributes], list[Any]]
"""A function from a graph op's inputs and attributes to the positional arguments of its equivalent."""


def _dtype_name(attributes: _Attributes, name: str) -> str:
    """Return NumPy's name for the type in an attribute, such as "float32" for DT_FLOAT."""
    stored = str(attributes[name]["type"]).removeprefix("DT_").lower()
    return {"float": "float32", "double": "float64", "half": "float16"}.get(stored, stored)


def _flag(attributes: _Attributes, name: str) -> bool:
    return bool(attributes.get(name, {}).get("b"))


def _integer(attributes: _Attributes, name: str) -> int:
    return int(attributes.get(name, {}).get("i", 0))


def _translate(function: Operation, adapter: _Adapter, call: Call) -> Any:
    """Call a graph op's equivalent. The op's constant inputs are in the config, by their positions."""
    config = call.layer.config
    inputs: list[Any] = [x.value for x in call.inputs]
    constants = config.get("constants") or {}
    for position in sorted(constants, key=int):
        inputs.insert(int(position), constants[position])
    attributes = config["node_def"].get("attr", {})
    return function(call.build, *adapter(inputs, attributes))


def _register(ops: str, equivalent: str = "", adapter: _Adapter = lambda inputs, _: inputs) -> None:
    """Register some graph ops, with spaces between their names, as equivalent to a key of `OPERATIONS`.

    By default, each is equivalent to the class of `keras.ops` that has its name, and takes only its inputs.
    """
    for op in ops.split():
        key = equivalent or f"ops.{op}"
        registrar = translates_in_f32 if key in COMPUTED_IN_F32 else translates
        registrar(f"tf.raw_ops.{op}")(partial(_translate, OPERATIONS[key], adapter))


def _adapts(ops: str, equivalent: str = "") -> Callable[[_Adapter], _Adapter]:
    """Return a decorator that registers some graph ops, with the decorated function as their adapter."""

    def register(adapter: _Adapter) -> _Adapter:
        _register(ops, equivalent, adapter)
        return adapter

    return register


_register("Add Maximum Minimum Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr")
_register("Exp Log Sqrt Rsqrt Square Tanh Sigmoid Sin Cos Erf Abs Relu Relu6 Elu Selu Softplus Softmax")
_register("Reshape Transpose ExpandDims ZerosLike StopGradient")
_register("AddV2", "ops.Add")
_register("Sub", "ops.Subtract")
_register("Mul", "ops.Multiply")
_register("RealDiv", "ops.Divide")
_register("Pow", "ops.Power")
_register("Neg", "ops.Negative")
_register("Identity", "ops.Copy")
_register("SelectV2", "ops.Where")


@_adapts("Sum Mean Max Min Prod Any All")
def _reduction(inputs: list[Any], attributes: _Attributes) -> list[Any]:
    return [*inputs, _flag(attributes, "keep_dims")]


@_adapts("Cast")
def _cast(inputs: list[Any], attributes: _Attributes) -> list[Any]:
    return [*inputs, _dtype_name(attributes, "DstT")]


@_adapts("Shape", "tf.shape")
def _shape(inputs: list[Any], attributes: _Attributes) -> list[Any]:
    return [*inputs, _dtype_name(attributes, "out_type")]


@_adapts("Squeeze")
def _squeeze(inputs: list[Any], attributes: _Attributes) -> list[Any]:
    return [*inputs, attributes["squeeze_dims"]["list"].get("i")]


@_adapts("ConcatV2", "ops.Concatenate")
def _concat(inputs: list[Any], attributes: _Attributes) -> list[Any]:
    *tensors, axis = inputs
    return [tensors, axis]


@_adapts("Pack", "ops.Stack")
def _pack(inputs: list[Any], attributes: _Attributes) -> list[Any]:
    return [inputs, _integer(attributes, "axis")]


@_adapts("MatMul", "ops.Matmul")
def _matmul(inputs: list[Any], attributes: _Attributes) -> list[Any]:
    return [*inputs, _flag(attributes, "transpose_a"), _flag(attributes, "transpose_b")]


@_adapts("BatchMatMulV2", "ops.Matmul")
def _batch_matmul(inputs: list[Any], attributes: _Attributes) -> list[Any]:
    return [*inputs, _flag(attributes, "adj_x"), _flag(attributes, "adj_y")]


@_adapts("StridedSlice", "ops.GetItem")
def _strided_slice(inputs: list[Any], attributes: _Attributes) -> list[Any]:
    """Rebuild the key of `x[key]` from vectors of starts, stops and steps, and the op's bit masks."""

    def key_item(position: int, start: int, stop: int, step: int) -> Any:
        def is_set(mask: str) -> bool:
            return bool(_integer(attributes, mask) & (1 << position))

        if is_set("ellipsis_mask"):
            return ...
        if is_set("new_axis_mask"):
            return None
        if is_set("shrink_axis_mask"):
            return start
        return {
            "start": None if is_set("begin_mask") else start,
            "stop": None if is_set("end_mask") else stop,
            "step": step,
        }

    x, *vectors = inputs
    key = [key_item(position, *bounds) for position, bounds in enumerate(zip(*vectors, strict=True))]
    return [x, key]
