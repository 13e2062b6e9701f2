"""Plain ops between layers: Keras 3's `keras.ops`, and the TensorFlow functions that Keras 2 wraps in layers.

Each op is a function of the builder and the op's own parameters. Those are bound by name to the call's
arguments and, in Keras 3, to the op's config, so they must have Keras's names. A tensor arrives as an SSA
value, and anything else as a plain Python value or an array.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import sqrt, where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.keras.call import Call, MaskedTensor, translates, translates_in_f32
from ngraph.frontends.keras.layers.activations import ACTIVATIONS
from ngraph.frontends.keras.layers.core import reduce_logical
from ngraph.frontends.keras.settings import dtype_named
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
from ngraph.support.dtypes import BOOL, F32, I32, DType, kind_of

Operation: TypeAlias = Callable[..., Any]
_Function = TypeVar("_Function", bound=Operation)
OPERATIONS: dict[str, Operation] = {}
"""The function of each op, by a name such as `ops.Add` or `tf.math.add`."""
_PARAMETER_SYNONYMS = {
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
"""The name that is used here for each parameter that Keras and TensorFlow name differently."""


def operation(
    keras: str = "", tensorflow: str = "", in_f32: bool = False
) -> Callable[[_Function], _Function]:
    """Return a decorator that registers an op's function.

    `keras` lists classes of `keras.ops`, and `tensorflow` functions of `tf`, with spaces between the names.
    With `in_f32`, the function gets its 16-bit floats as f32, and its results are rounded once.
    """
    names = [f"ops.{name}" for name in keras.split()] + [f"tf.{name}" for name in tensorflow.split()]
    registrar = translates_in_f32 if in_f32 else translates

    def register(function: _Function) -> _Function:
        for name in names:
            OPERATIONS[name] = function
        registrar(*names)(partial(_translate, function))
        return function

    return register


def _translate(function: Operation, call: Call) -> Any:
    """Call an op's function with a call's arguments. Masks are dropped, as is any named argument of None."""
    arguments = call.arguments.map(MaskedTensor, lambda x: x.value)
    # The config of Keras 2's TFOpLambda describes the wrapping layer, and not the op.
    config = {} if call.layer.builtin_class.endswith("Lambda") else call.layer.config
    named = {}
    for name, value in {**config, **arguments.named}.items():
        # "name" only labels the op, and is no parameter of its function.
        if name != "name" and value is not None:
            named[_PARAMETER_SYNONYMS.get(name, name)] = value
    try:
        inspect.signature(function).bind(call.build, *arguments.positional, **named)
    except TypeError as error:
        raise Invalid(f"{call.layer.operator} is not supported with these arguments: {error}") from None
    return function(call.build, *arguments.positional, **named)


# Converting arguments.


def _promotion_rank(dtype: DType) -> tuple[bool, bool, int]:
    """Return a sort key by which floats outrank integers, integers booleans, and wide types narrow ones."""
    return kind_of(dtype) == "f", dtype != BOOL, dtype.itemsize


def _promote(build: Build, *items: Any) -> list[SSAValue]:
    """Return tensors, numbers and arrays as tensors of one type.

    The type is the highest among the tensors. If that is no float but a number or an array is, it is f32.
    """
    tensor_types = [dtype_of(x) for x in items if isinstance(x, SSAValue)]
    literals = [x for x in items if not isinstance(x, SSAValue)]
    dtype = max(tensor_types, key=_promotion_rank, default=I32)
    if kind_of(dtype) != "f" and any(np.asarray(x).dtype.kind == "f" for x in literals):
        dtype = F32
    return [_as_tensor(build, x, dtype) for x in items]


def _as_tensor(build: Build, x: Any, dtype: DType) -> SSAValue:
    """Return a tensor, a number or an array as a tensor of a type. An array is never trained."""
    if isinstance(x, SSAValue):
        return build.named.cast(x, dtype)
    constant = build.constant(np.array(x, dtype), "constant")
    if kind_of(dtype) == "f" and np.ndim(x) > 0:
        return build.apply("stop_gradient", constant)
    return constant


def _as_float(build: Build, x: Any) -> SSAValue:
    """Return an argument as a tensor of floats, in f32 unless it is a tensor of floats already."""
    is_float_tensor = isinstance(x, SSAValue) and kind_of(dtype_of(x)) == "f"
    return _as_tensor(build, x, dtype_of(x) if is_float_tensor else F32)


def _integers(build: Build, items: Any) -> list[Integer]:
    """Return the integers in a number, a tensor, or a list of those, as one flat list."""
    if isinstance(items, SSAValue):
        return build.evaluator.integers(items)
    if isinstance(items, list | np.ndarray):
        return [number for item in items for number in _integers(build, item)]
    return [int(items)]


def _axes(build: Build, x: SSAValue, axis: Any) -> list[int]:
    """Return the positions that an `axis` argument lists. None stands for all of x's axes."""
    if axis is None:
        return list(range(len(shape_of(x))))
    return [as_static(position) for position in _integers(build, axis)]


# Elementwise ops.


def _binary(function: str, build: Build, x: Any, y: Any) -> SSAValue:
    operands = _promote(build, x, y)
    if function in ("and", "or", "xor"):
        operands = [build.named.cast(operand, BOOL) for operand in operands]
    elif function == "div":
        operands = [_as_float(build, operand) for operand in operands]
    return build.apply(function, *operands)


def _unary(function: str, build: Build, x: SSAValue) -> SSAValue:
    # These three keep an integer's type, and the other functions give floats.
    if function not in ("neg", "abs", "sign"):
        x = _as_float(build, x)
    return build.apply(function, x)


_BINARY_OPS = (
    # Each row has the IR's function, Keras's classes and TensorFlow's functions.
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
)
_SMOOTH_OPS = ("add", "sub", "mul", "div", "pow")
"""The binary ops that are computed in f32.

The others, such as comparisons, depend on the exact value of an operand. So a Python number must first be
rounded to the tensor's 16-bit type, as it is in Keras.
"""
_UNARY_OPS = ("exp", "log", "sqrt", "tanh", "sigmoid", "sin", "cos", "erf", "floor", "ceil", "sign", "abs")
_SHARED_ACTIVATIONS = (
    "relu",
    "relu6",
    "selu",
    "softplus",
    "softsign",
    "silu",
    "gelu",
    "softmax",
    "log_softmax",
)
"""The activations that have the same parameters in `keras.ops` and in TensorFlow."""
_KERAS_ACTIVATIONS = ("elu", "leaky_relu", "hard_sigmoid", "hard_silu", "log_sigmoid")


def _class_name(function: str) -> str:
    """Return the name of a function's class in `keras.ops`, such as LogSoftmax for log_softmax."""
    return function.title().replace("_", "")


for _name, _keras, _tensorflow in _BINARY_OPS:
    operation(_keras, _tensorflow, in_f32=_name in _SMOOTH_OPS)(partial(_binary, _name))
for _name in _UNARY_OPS:
    operation(_class_name(_name), f"math.{_name}")(partial(_unary, _name))
operation("Absolute")(partial(_unary, "abs"))
operation("Negative", "math.negative")(partial(_unary, "neg"))
for _name in _SHARED_ACTIVATIONS:
    operation(_class_name(_name), f"nn.{_name} math.{_name}", in_f32=True)(ACTIVATIONS[_name])
for _name in _KERAS_ACTIVATIONS:
    operation(_class_name(_name), in_f32=True)(ACTIVATIONS[_name])


@operation(tensorflow="nn.elu", in_f32=True)
def tensorflow_elu(build: Build, x: SSAValue) -> SSAValue:
    # Keras's elu takes an `alpha` after x, which TensorFlow's lacks, so the two cannot share a signature.
    return ACTIVATIONS["elu"](build, x)


@operation(tensorflow="nn.leaky_relu", in_f32=True)
def tensorflow_leaky_relu(build: Build, x: SSAValue, alpha: float = 0.2) -> SSAValue:
    # TensorFlow calls the slope `alpha`, and Keras calls it `negative_slope`.
    return ACTIVATIONS["leaky_relu"](build, x, alpha)


@operation(tensorflow="__operators__.eq")
def equal_operator(build: Build, x: Any, other: Any) -> SSAValue:
    return _binary("equal", build, x, other)


@operation(tensorflow="__operators__.ne")
def not_equal_operator(build: Build, x: Any, other: Any) -> SSAValue:
    return _binary("not_equal", build, x, other)


@operation("Square", "math.square")
def square(build: Build, x: SSAValue) -> Expr:
    return build.expr(x) * x


@operation("Rsqrt", "math.rsqrt", in_f32=True)
def rsqrt(build: Build, x: SSAValue) -> Expr:
    return 1 / sqrt(build.expr(_as_float(build, x)))


@operation("LogicalNot", "math.logical_not")
def logical_not(build: Build, x: SSAValue) -> Expr:
    return ~build.expr(x).cast(BOOL)


@operation("StopGradient", "stop_gradient")
def stop_gradient(build: Build, x: SSAValue) -> SSAValue:
    return build.apply("stop_gradient", x)


@operation("Clip", "clip_by_value")
def clip(build: Build, x: Any, x_min: Any, x_max: Any) -> SSAValue:
    """Clip x to a range. Each bound promotes the type in turn."""
    raised = _binary("max", build, x, x_min)
    return _binary("min", build, raised, x_max)


@operation("Where", "where")
def select(build: Build, condition: SSAValue, x: Any, y: Any) -> Expr:
    is_true = build.expr(condition).cast(BOOL)
    if_true, if_false = _promote(build, x, y)
    return where(is_true, if_true, if_false)


@operation("Cast ConvertToTensor Copy", "cast convert_to_tensor identity")
def cast(build: Build, x: SSAValue, dtype: str | None = None, sparse: bool = False) -> SSAValue:
    # `sparse` is there only because Keras's ConvertToTensor has that setting. All tensors here are dense.
    return x if dtype is None else build.named.cast(x, dtype_named(dtype))


def _full_like(value: int, build: Build, x: SSAValue, dtype: str | None = None) -> SSAValue:
    return cast(build, build.full(shape_of(x), value, dtype_of(x)), dtype)


operation("ZerosLike", "zeros_like")(partial(_full_like, 0))
operation("OnesLike", "ones_like")(partial(_full_like, 1))


# Reductions and products.


def _reduce(kind: str, build: Build, x: SSAValue, axis: Any = None, keepdims: bool = False) -> SSAValue:
    if kind in ("any", "all"):
        return reduce_logical(build, kind, x, _axes(build, x, axis), keepdims)
    if kind == "mean":
        x = _as_float(build, x)
    else:
        # Booleans and narrow integers are reduced as i32.
        x, _ = _promote(build, x, build.full([], 0, I32))
    return build.reduce(kind, x, _axes(build, x, axis), keepdims)


for _name in ("sum", "mean", "max", "min", "prod", "any", "all"):
    operation(_class_name(_name), f"math.reduce_{_name}")(partial(_reduce, _name))


@operation("Matmul", "linalg.matmul")
def matmul(build: Build, x: Any, y: Any, transpose_a: bool = False, transpose_b: bool = False) -> SSAValue:
    a, b = _promote(build, x, y)
    if transpose_a:
        a = build.move_axis(a, -1, -2)
    if transpose_b:
        b = build.move_axis(b, -1, -2)
    return build.matmul(a, b)


@operation("Einsum", in_f32=True)
def einsum_op(build: Build, *operands: Any, subscripts: str) -> SSAValue:
    return einsum(build, subscripts, _promote(build, *operands))


# Shapes and indexing.


@operation(tensorflow="compat.v1.shape shape")
def shape_vector(build: Build, x: SSAValue, out_type: str = "int32") -> SSAValue:
    return cast(build, build.vector(shape_of(x)), out_type)


@operation("Reshape", "reshape")
def reshape(build: Build, x: SSAValue, shape: Any) -> SSAValue:
    return build.reshape(x, _integers(build, shape))


@operation("BroadcastTo", "broadcast_to")
def broadcast_to(build: Build, x: SSAValue, shape: Any) -> SSAValue:
    return build.expand(x, _integers(build, shape))


@operation("ExpandDims", "expand_dims")
def expand_dims(build: Build, x: SSAValue, axis: Any) -> SSAValue:
    return build.unsqueeze(x, _axes(build, x, axis))


@operation("Squeeze", "squeeze compat.v1.squeeze")
def squeeze(build: Build, x: SSAValue, axis: Any = None) -> SSAValue:
    if axis is not None:
        return build.squeeze(x, _axes(build, x, axis))
    unit_axes = [position for position, length in enumerate(shape_of(x)) if length == 1]
    return build.squeeze(x, unit_axes)


@operation("Concatenate", "concat")
def concatenate(build: Build, xs: Any, axis: int = 0) -> SSAValue:
    return build.concat(_promote(build, *xs), axis)


@operation("Stack", "stack")
def stack(build: Build, xs: Any, axis: int = 0) -> SSAValue:
    return build.stack(_promote(build, *xs), axis)


@operation("Moveaxis")
def move_axis(build: Build, x: SSAValue, source: int, destination: int) -> SSAValue:
    return build.move_axis(x, source, destination)


@operation("Transpose", "transpose compat.v1.transpose")
def transpose(build: Build, x: SSAValue, axes: Any = None, conjugate: bool = False) -> SSAValue:
    """Permute x's axes, or by default reverse them. No tensor is complex, so `conjugate` does nothing."""
    order = _axes(build, x, axes)
    if axes is None:
        order.reverse()
    return build.transpose(x, order)


@operation("Flip", "reverse")
def flip(build: Build, x: SSAValue, axis: Any = None) -> SSAValue:
    return flip_axes(build, x, _axes(build, x, axis))


@operation(tensorflow="split")
def split_by_sizes(build: Build, x: SSAValue, num_or_size_splits: Any, axis: int = 0) -> list[SSAValue]:
    """Split an axis into a number of equal parts, or into parts of given sizes. A size of -1 is the rest."""
    length = shape_of(x)[normalize_axis(axis, len(shape_of(x)))]
    if isinstance(num_or_size_splits, int):
        count = num_or_size_splits
        return build.split(x, axis, [length // count] * count)
    if list(num_or_size_splits).count(-1) > 1:
        raise Invalid(f"only one of the sizes {num_or_size_splits} may be -1")
    rest = length - sum(size for size in num_or_size_splits if size != -1)
    return build.split(x, axis, [rest if size == -1 else size for size in num_or_size_splits])


@operation("Split")
def split_at_positions(build: Build, x: SSAValue, num_or_size_splits: Any, axis: int = 0) -> list[SSAValue]:
    """Split an axis into a number of equal parts, or at given positions, as NumPy does."""
    if isinstance(num_or_size_splits, int):
        return split_by_sizes(build, x, num_or_size_splits, axis)
    starts = [0, *num_or_size_splits]
    # `FAR` is beyond any length, and a slice clamps its bounds to the axis.
    ends = [*num_or_size_splits, FAR]
    return [build.slice(x, axis, start, end) for start, end in zip(starts, ends, strict=True)]


@operation("GetItem", "__operators__.getitem")
def get_item(build: Build, x: SSAValue, key: Any, var: None = None) -> SSAValue:
    """Return `x[key]`, where the key has integers, None, an ellipsis, and slices in the form of dicts.

    `var` is there only because TensorFlow's function has that parameter.
    """
    items = key if isinstance(key, list) else [key]
    indexing_items = [item for item in items if item not in (None, ...)]
    ellipsis_rank = len(shape_of(x)) - len(indexing_items)
    axis = 0
    for item in items:
        if item is None:
            x = build.unsqueeze(x, [axis])
            axis += 1
        elif item is ...:
            axis += ellipsis_rank
        elif isinstance(item, dict):
            x = _slice_axis(build, x, axis, item)
            axis += 1
        elif isinstance(item, int):
            x = _index_axis(build, x, axis, item)
        else:
            raise Invalid("indexing by a tensor or a list is not supported")
    return x


def _slice_axis(build: Build, x: SSAValue, axis: int, bounds: dict[str, Any]) -> SSAValue:
    """Slice an axis by a dict of a start, a stop and a step, each of which may be None as in Python."""

    def bound(name: str, default: int) -> Integer:
        return default if bounds[name] is None else _integers(build, bounds[name])[0]

    step = as_static(_integers(build, bounds["step"] or 1)[0])
    # `FAR` is beyond any length, so once clamped to the axis it stands for an open end.
    start = bound("start", 0 if step > 0 else FAR)
    stop = bound("stop", FAR if step > 0 else -FAR)
    return build.slice(x, axis, start, stop, step)


def _index_axis(build: Build, x: SSAValue, axis: int, index: int) -> SSAValue:
    """Take one element of an axis, and drop the axis. A negative index counts from the end."""
    length = shape_of(x)[axis]
    least_length = -index if index < 0 else index + 1
    # `require` demands that its first argument is not negative.
    build.evaluator.require(length - least_length, f"index {index} is out of range")
    position = index + length if index < 0 else index
    return build.named.item(x, names_of(x)[axis], position)
