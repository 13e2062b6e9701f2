"""The graph ops that tf.keras wrapped in a TensorFlowOpLayer until TensorFlow 2.3."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ngraph.frontends.keras.call import ARITHMETIC, Call, computes, translates
from ngraph.frontends.keras.layers.operations import OPERATIONS

_Attributes = Mapping[str, Mapping[str, Any]]
_Adapter = Callable[[list[Any], _Attributes], list[Any]]
"""From an op's inputs and attributes to the arguments of its namesake."""


def _dtype(attribute: Mapping[str, Any]) -> str:
    name = str(attribute["type"]).removeprefix("DT_").lower()
    return {"float": "float32", "double": "float64", "half": "float16"}.get(name, name)


def _flag(attributes: _Attributes, name: str) -> bool:
    return bool(attributes.get(name, {}).get("b"))


def _whole(attributes: _Attributes, name: str) -> int:
    return int(attributes.get(name, {}).get("i", 0))


def _slices(inputs: list[Any], attributes: _Attributes) -> list[Any]:
    def item(i: int, start: int, stop: int, step: int) -> Any:
        def has(mask: str) -> bool:
            return bool(_whole(attributes, f"{mask}_mask") >> i & 1)

        if has("ellipsis") or has("new_axis"):
            return ... if has("ellipsis") else None
        ends = {"start": None if has("begin") else start, "stop": None if has("end") else stop}
        return start if has("shrink_axis") else ends | {"step": step}

    return [inputs[0], [item(i, *each) for i, each in enumerate(zip(*inputs[1:], strict=True))]]


def _translate(function: Callable[..., Any], adapter: _Adapter, call: Call) -> Any:

    inputs: list[Any] = [flow.value for flow in call.inputs]
    for place, value in sorted((int(k), v) for k, v in (call.layer.config.get("constants") or {}).items()):
        inputs.insert(place, value)
    return function(call.build, *adapter(inputs, call.layer.config["node_def"].get("attr", {})))


def _register(ops: str, namesake: str = "", adapter: _Adapter = lambda inputs, _: inputs) -> None:
    """Without a namesake, each has the name of one of Keras 3's."""
    for op in ops.split():
        name = namesake or f"ops.{op}"
        register = computes if name in ARITHMETIC else translates
        register(f"tf.raw_ops.{op}")(partial(_translate, OPERATIONS[name], adapter))


_register("Add Maximum Minimum Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr")
_register("Exp Log Sqrt Rsqrt Square Tanh Sigmoid Sin Cos Erf Abs Relu Relu6 Elu Selu Softplus Softmax")
_register("Reshape Transpose ExpandDims ZerosLike StopGradient")
for _op, _namesake in (
    *(("AddV2", "Add"), ("Sub", "Subtract"), ("Mul", "Multiply"), ("RealDiv", "Divide")),
    *(("Pow", "Power"), ("Neg", "Negative"), ("Identity", "Copy"), ("SelectV2", "Where")),
):
    _register(_op, f"ops.{_namesake}")
_register("Sum Mean Max Min Prod Any All", adapter=lambda xs, a: [*xs, _flag(a, "keep_dims")])
_register("Cast", adapter=lambda xs, a: [*xs, _dtype(a["DstT"])])
_register("Shape", "tf.shape", lambda xs, a: [*xs, _dtype(a["out_type"])])
_register("Squeeze", adapter=lambda xs, a: [*xs, a["squeeze_dims"]["list"].get("i")])
_register("ConcatV2", "ops.Concatenate", lambda xs, a: [xs[:-1], xs[-1]])
_register("Pack", "ops.Stack", lambda xs, a: [xs, _whole(a, "axis")])
_register("StridedSlice", "ops.GetItem", _slices)
_register("MatMul", "ops.Matmul", lambda xs, a: [*xs, _flag(a, "transpose_a"), _flag(a, "transpose_b")])
_register("BatchMatMulV2", "ops.Matmul", lambda xs, a: [*xs, _flag(a, "adj_x"), _flag(a, "adj_y")])
