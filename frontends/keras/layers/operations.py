"""Plain ops between layers: Keras 3's `keras.ops`, and the TensorFlow functions that Keras 2 wraps.

Each is a function whose parameters bind to the call's arguments and, in Keras 3, the op's config.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
from xdsl.ir import SSAValue

from ngraph.frontends.keras.call import Call, Flow, computes, translates
from ngraph.frontends.keras.layers.activations import ACTIVATIONS
from ngraph.frontends.keras.layers.core import truths
from ngraph.frontends.keras.settings import dtype_named
from ngraph.frontends.keras.structure import mapped
from ngraph.frontends.positional import (
    Integer,
    Invalid,
    as_static,
    dtype_of,
    names_of,
    normalize_axis,
    shape_of,
)
from ngraph.frontends.positional import PositionalBuilder as Build
from ngraph.frontends.positional.einsum import einsum
from ngraph.frontends.positional.rearranging import flip_axes
from ngraph.frontends.positional.slicing import FAR
from ngraph.support.dtypes import BOOL, F32, I32, kind_of

Operation = Callable[..., Any]
_Function = TypeVar("_Function", bound=Operation)
OPERATIONS: dict[str, Operation] = {}
_SYNONYMS = {
    "x1": "x",
    "x2": "y",
    "b": "y",
    "newshape": "shape",
    "perm": "axes",
    "slice_spec": "key",
    "clip_value_min": "x_min",
    "clip_value_max": "x_max",
    "indices_or_sections": "num_or_size_splits",
}


def _translate(function: Operation, call: Call) -> Any:
    config = {} if call.layer.kind.endswith("Lambda") else call.layer.config
    given = {k: v for k, v in {**config, **call.arguments.named}.items() if k != "name" and v is not None}
    named = {
        _SYNONYMS.get(name, name): mapped(value, Flow, lambda f: f.value) for name, value in given.items()
    }
    positional = mapped(call.arguments.positional, Flow, lambda flow: flow.value)
    try:
        inspect.signature(function).bind(call.build, *positional, **named)
    except TypeError as error:
        raise Invalid(f"{call.layer.operator} is not supported with these arguments: {error}") from None
    return function(call.build, *positional, **named)


def operation(
    keras: str, tensorflow: str = "", is_arithmetic: bool = False
) -> Callable[[_Function], _Function]:
    """Register a function under two lists of names. An arithmetic one gets its 16-bit floats as f32."""

    def register(function: _Function) -> _Function:
        names = [*(f"ops.{n}" for n in keras.split()), *(f"tf.{n}" for n in tensorflow.split())]
        OPERATIONS.update(dict.fromkeys(names, function))
        (computes if is_arithmetic else translates)(*names)(partial(_translate, function))
        return function

    return register


def _tensors(build: Build, *items: Any) -> list[SSAValue]:
    """In one type: the widest of the tensors', or a float if any item is one."""
    dtypes = [dtype_of(x) for x in items if isinstance(x, SSAValue)]
    dtype = max(dtypes or [I32], key=lambda each: (kind_of(each) == "f", each != BOOL, each.itemsize))
    if kind_of(dtype) != "f" and any(
        np.asarray(x).dtype.kind == "f" for x in items if not isinstance(x, SSAValue)
    ):
        dtype = F32
    return [
        build.named.cast(x, dtype)
        if isinstance(x, SSAValue)
        else build.apply("stop_gradient", build.constant(np.array(x, dtype), "constant"))
        if kind_of(dtype) == "f" and np.ndim(x)
        else build.constant(np.array(x, dtype), "constant")
        for x in items
    ]


def _floating(build: Build, x: Any) -> SSAValue:
    return _tensors(build, x, 0.0)[0]


def _integers(build: Build, items: Any) -> list[Integer]:
    if isinstance(items, SSAValue):
        return build.evaluator.integers(items)
    if isinstance(items, list | np.ndarray):
        return [number for item in items for number in _integers(build, item)]
    return [int(items)]


def _axes(build: Build, x: SSAValue, axis: Any) -> list[int]:
    return [*range(len(shape_of(x)))] if axis is None else [*map(as_static, _integers(build, axis))]


# Elementwise.


def _binary(function: str, build: Build, x: Any, y: Any) -> SSAValue:
    a, b = _tensors(build, x, y)
    if function in ("and", "or", "xor"):
        a, b = (build.named.cast(each, BOOL) for each in (a, b))
    return build.apply(function, *(_floating(build, each) if function == "div" else each for each in (a, b)))


def _unary(function: str, build: Build, x: SSAValue) -> SSAValue:
    return build.apply(function, x if function in ("neg", "abs", "sign") else _floating(build, x))


for _function, _keras, _tensorflow in (
    ("add", "Add", "__operators__.add math.add"),
    ("sub", "Subtract", "math.subtract"),
    ("mul", "Multiply", "math.multiply"),
    ("div", "Divide TrueDivide", "math.truediv math.divide realdiv"),
    ("floor_div", "FloorDivide", "math.floordiv compat.v1.floor_div"),
    ("mod", "Mod", "math.floormod"),
    ("pow", "Power", "math.pow"),
    ("max", "Maximum", "math.maximum"),
    ("min", "Minimum", "math.minimum"),
    ("equal", "Equal", "math.equal"),
    ("not_equal", "NotEqual", "math.not_equal"),
    ("less", "Less", "math.less"),
    ("less_equal", "LessEqual", "math.less_equal"),
    ("greater", "Greater", "math.greater"),
    ("greater_equal", "GreaterEqual", "math.greater_equal"),
    ("and", "LogicalAnd", "math.logical_and"),
    ("or", "LogicalOr", "math.logical_or"),
    ("xor", "LogicalXor", "math.logical_xor"),
):
    # A comparison, and whatever else has a step, rounds a Python number to its tensor's type.
    operation(_keras, _tensorflow, _function in ("add", "sub", "mul", "div", "pow"))(
        partial(_binary, _function)
    )
for _function in (
    "exp",
    "log",
    "sqrt",
    "tanh",
    "sigmoid",
    "sin",
    "cos",
    "erf",
    "floor",
    "ceil",
    "sign",
    "abs",
):
    operation(_function.title(), f"math.{_function}")(partial(_unary, _function))
for _function in ("relu", "relu6", "selu", "softplus", "softsign", "silu", "gelu", "softmax", "log_softmax"):
    operation(_function.title().replace("_", ""), f"nn.{_function} math.{_function}", is_arithmetic=True)(
        ACTIVATIONS[_function]
    )
for _function in ("elu", "leaky_relu", "hard_sigmoid", "hard_silu", "log_sigmoid"):
    operation(_function.title().replace("_", ""), is_arithmetic=True)(ACTIVATIONS[_function])

operation("Absolute")(partial(_unary, "abs"))
operation("Negative", "math.negative")(partial(_unary, "neg"))
operation("", "nn.elu", is_arithmetic=True)(lambda b, x: ACTIVATIONS["elu"](b, x))
operation("", "nn.leaky_relu", is_arithmetic=True)(
    lambda b, x, alpha=0.2: ACTIVATIONS["leaky_relu"](b, x, alpha)
)
operation("", "__operators__.eq")(lambda b, x, other: _binary("equal", b, x, other))
operation("", "__operators__.ne")(lambda b, x, other: _binary("not_equal", b, x, other))
operation("Square", "math.square")(lambda b, x: b.apply("mul", x, x))
operation("Rsqrt", "math.rsqrt", is_arithmetic=True)(lambda b, x: b.apply("div", 1, _unary("sqrt", b, x)))
operation("LogicalNot", "math.logical_not")(lambda b, x: b.apply("not", b.named.cast(x, BOOL)))
operation("StopGradient", "stop_gradient")(lambda b, x: b.apply("stop_gradient", x))
operation("Clip", "clip_by_value")(
    lambda b, x, x_min, x_max: _binary("min", b, _binary("max", b, x, x_min), x_max)
)
operation("Where", "where")(lambda b, c, x, y: b.apply("where", b.named.cast(c, BOOL), *_tensors(b, x, y)))


@operation("Cast ConvertToTensor Copy", "cast convert_to_tensor identity")
def cast(build: Build, x: SSAValue, dtype: str | None = None, sparse: bool = False) -> SSAValue:
    return x if dtype is None else build.named.cast(x, dtype_named(dtype))


def _filled(value: int, build: Build, x: SSAValue, dtype: str | None = None) -> SSAValue:
    return cast(build, build.full(shape_of(x), value, dtype_of(x)), dtype)


operation("ZerosLike", "zeros_like")(partial(_filled, 0))
operation("OnesLike", "ones_like")(partial(_filled, 1))


# Reductions and products.


def _reduce(kind: str, build: Build, x: SSAValue, axis: Any = None, keepdims: bool = False) -> SSAValue:
    if kind in ("any", "all"):
        return truths(build, "max" if kind == "any" else "min", x, _axes(build, x, axis), keepdims)
    x = _floating(build, x) if kind == "mean" else _tensors(build, x, build.full([], 0, I32))[0]
    return build.reduce(kind, x, _axes(build, x, axis), keepdims)


for _function in ("sum", "mean", "max", "min", "prod", "any", "all"):
    operation(_function.title(), f"math.reduce_{_function}")(partial(_reduce, _function))


@operation("Matmul", "linalg.matmul")
def matmul(build: Build, x: Any, y: Any, transpose_a: bool = False, transpose_b: bool = False) -> SSAValue:
    pairs = zip(_tensors(build, x, y), (transpose_a, transpose_b), strict=True)
    return build.matmul(*(build.move_axis(each, -1, -2) if turns else each for each, turns in pairs))


operation("Einsum", is_arithmetic=True)(
    lambda b, *operands, subscripts: einsum(b, subscripts, _tensors(b, *operands))
)


# Shapes.

operation("", "compat.v1.shape shape")(
    lambda b, x, out_type="int32": cast(b, b.vector(shape_of(x)), out_type)
)
operation("Reshape", "reshape")(lambda b, x, shape: b.reshape(x, _integers(b, shape)))
operation("BroadcastTo", "broadcast_to")(lambda b, x, shape: b.expand(x, _integers(b, shape)))
operation("ExpandDims", "expand_dims")(lambda b, x, axis: b.unsqueeze(x, _axes(b, x, axis)))
operation("Concatenate", "concat")(lambda b, xs, axis=0: b.concat(_tensors(b, *xs), axis))
operation("Stack", "stack")(lambda b, xs, axis=0: b.stack(_tensors(b, *xs), axis))
operation("Moveaxis")(lambda b, x, source, destination: b.move_axis(x, source, destination))


@operation("Transpose", "transpose compat.v1.transpose")
def transpose(build: Build, x: SSAValue, axes: Any = None, conjugate: bool = False) -> SSAValue:
    return build.transpose(x, _axes(build, x, axes)[:: -1 if axes is None else 1])


@operation("Squeeze", "squeeze compat.v1.squeeze")
def squeeze(build: Build, x: SSAValue, axis: Any = None) -> SSAValue:
    units = [i for i, length in enumerate(shape_of(x)) if length == 1]
    return build.squeeze(x, units if axis is None else _axes(build, x, axis))


@operation("Flip", "reverse")
def flip(build: Build, x: SSAValue, axis: Any = None) -> SSAValue:
    return flip_axes(build, x, _axes(build, x, axis))


@operation("", "split")
def split(build: Build, x: SSAValue, num_or_size_splits: Any, axis: int = 0) -> list[SSAValue]:
    length, given = shape_of(x)[normalize_axis(axis, len(shape_of(x)))], num_or_size_splits
    sizes = [length // given] * given if isinstance(given, int) else given
    return build.split(x, axis, [length - sum(sizes) - 1 if size == -1 else size for size in sizes])


@operation("Split")
def split_at(build: Build, x: SSAValue, num_or_size_splits: Any, axis: int = 0) -> list[SSAValue]:
    """A list gives places, not sizes."""
    if isinstance(given := num_or_size_splits, int):
        return split(build, x, given, axis)
    return [build.slice(x, axis, *ends) for ends in zip([0, *given], [*given, FAR], strict=True)]


@operation("GetItem", "__operators__.getitem")
def get_item(build: Build, x: SSAValue, key: Any, var: None = None) -> SSAValue:
    items = key if isinstance(key, list) else [key]
    rest, axis = len(names_of(x)) - sum(item not in (None, ...) for item in items), 0
    for item in items:
        if item is None:
            x, axis = build.unsqueeze(x, [axis]), axis + 1
        elif item is ...:
            axis += rest
        elif isinstance(item, dict):
            step = as_static(_integers(build, item["step"] or 1)[0])
            start, stop = (
                far if item[end] is None else _integers(build, item[end])[0]
                for end, far in (("start", 0 if step > 0 else FAR), ("stop", FAR if step > 0 else -FAR))
            )
            x, axis = build.slice(x, axis, start, stop, step), axis + 1
        elif isinstance(item, int):
            length = shape_of(x)[axis]
            build.evaluator.require(
                length + (item if item < 0 else -item - 1), f"index {item} is out of range"
            )
            x = build.named.item(x, names_of(x)[axis], item + length if item < 0 else item)
        else:
            raise Invalid("indexing by a tensor or a list is not supported")
    return x
